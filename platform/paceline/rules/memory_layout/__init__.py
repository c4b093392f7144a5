"""cuDNN transposes each tensor for its convolution, and back.

Evidence: cuDNN's transposing kernels.
Experiment: `channels_last`
Fix: Use channels-last.
Limits: Goes by the names of NVIDIA's kernels.
"""
