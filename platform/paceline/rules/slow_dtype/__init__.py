"""A number type that this hardware computes slowly: half precision on most CPUs, or float64.

Evidence: Half precision on a CPU, or float64.
Experiment: `dtype=float32`
Fix: float32; bfloat16 autocast where the hardware has it.
"""
