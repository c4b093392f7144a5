"""Sizes that miss the tensor cores' multiples get slower kernels.

Evidence: Tensor-core kernels for an alignment of 1 or 2.
Experiment: `aligned_products`
Fix: Sizes in multiples of 8.
Limits: No patch, since that changes the checkpoints. Goes by the names of NVIDIA's kernels.
"""
