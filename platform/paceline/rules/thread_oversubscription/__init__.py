"""More compute threads than cores that are really free: they spin while waiting for each other.

Evidence: Cliff or stalls. More threads than affinity or quota allow; run-queue wait.
Experiment: `threads`; `blas_threads` for NumPy's own pool
Fix: `torch.set_num_threads`, or `OPENBLAS_NUM_THREADS`.
Limits: Run-queue wait needs Linux.
"""
