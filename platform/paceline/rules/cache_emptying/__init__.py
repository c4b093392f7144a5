"""GPU memory goes back to the driver in every step, and has to be asked for again.

Evidence: `cudaFree` in most steps.
Experiment: `keep_gpu_cache`
Fix: Remove `empty_cache()`.
"""
