"""Each launch returns only when its kernel has ended, as with CUDA_LAUNCH_BLOCKING=1.

Evidence: Launches return only after their kernels, or `CUDA_LAUNCH_BLOCKING` is set.
Experiment: `async_launches`
Fix: Leave the variable unset.
"""
