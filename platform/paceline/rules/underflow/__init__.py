"""Numbers too small for float32's normal range, which many CPUs handle on a slow path.

Evidence: Subnormal weights, gradients or optimizer state; `exp` or softmax arguments below range.
Experiment: `flush_denormals`, with `floor_state` or `guard_exp`
Fix: Clamp, and flush. Flushing alone often cures nothing.
Limits: float32 on a CPU. `run` sees no arguments.
"""
