"""Copies to the GPU that no compute hides, or that make the host wait.

Evidence: Copies to the GPU with no compute beside them.
Experiment: `pin_memory`; `keep_pinned`; memoizing
Fix: Pin, and copy without blocking; make the tensor once.
"""
