"""The GPU runs its kernels faster than the host can launch them.

Evidence: The GPU idles while the host dispatches.
Experiment: `fused`, `compile=reduce-overhead`
Fix: The same, or the larger batch that memory has room for.
"""
