"""A line whose time per step rises. It catches any decay or cliff that no other cause explains."""
