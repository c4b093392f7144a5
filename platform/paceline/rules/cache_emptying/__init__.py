"""GPU memory goes back to the driver in every step, and has to be asked for again."""
