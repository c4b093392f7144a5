"""The GPU lowers its clock, for heat or for power."""
