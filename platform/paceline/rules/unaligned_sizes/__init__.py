"""Sizes that miss the tensor cores' multiples get slower kernels.

Evidence: Tensor-core kernels for an alignment of 1 or 2.
Experiment: `aligned_products`
Fix: Advice: sizes in multiples of 8, which changes checkpoints.
Limits: Goes by the names of NVIDIA's kernels.
"""
