"""More compute threads than cores that are really free: they spin while waiting for each other.

Evidence: More compute threads than free cores.
Experiment: `threads`; `blas_threads` for NumPy's own pool
Fix: Fewer threads (`torch.set_num_threads`, `OPENBLAS_NUM_THREADS`); multiply in torch, not NumPy.
Limits: Waiting for a core shows only on Linux.
"""
