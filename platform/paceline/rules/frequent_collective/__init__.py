"""A reduce or a barrier in every step that the update does not need, as for logging."""
