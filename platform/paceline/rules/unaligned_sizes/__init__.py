"""Sizes that miss the tensor cores' multiples get slower kernels."""
