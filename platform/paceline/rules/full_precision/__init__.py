"""Products and convolutions in float32 leave the tensor cores unused.

Evidence: Float32 kernels on a card with tensor cores.
Experiment: `tf32`, then `dtype`
Fix: TF32, or bfloat16 autocast.
Limits: Goes by the names of NVIDIA's kernels.
"""
