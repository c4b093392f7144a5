"""Let float32 matrix products run on tensor cores, which keep ten bits of each factor."""
