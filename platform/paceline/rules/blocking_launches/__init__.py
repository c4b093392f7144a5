"""Each launch returns only when its kernel has ended, as with CUDA_LAUNCH_BLOCKING=1."""
