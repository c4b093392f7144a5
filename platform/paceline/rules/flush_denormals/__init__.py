"""Have the CPU treat subnormal numbers as zero."""
