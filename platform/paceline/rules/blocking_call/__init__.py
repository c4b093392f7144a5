"""A line that holds the training up: in stalls, by waiting in every step, or from another thread."""
