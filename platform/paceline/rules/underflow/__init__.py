"""Numbers too small for float32's normal range, which many CPUs handle on a slow path."""
