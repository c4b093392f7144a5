"""Pure functions on recordings. Nothing here reads a clock or starts a process."""
