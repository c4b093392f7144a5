"""The GPU runs its kernels faster than the host can launch them.

Evidence: The GPU idles while the host launches kernels.
Experiment: `fused`, `compile=reduce-overhead`
Fix: Those settings. Advice: a larger batch.
"""
