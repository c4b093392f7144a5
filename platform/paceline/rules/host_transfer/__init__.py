"""Copies to the GPU that no compute hides, or that make the host wait.

Evidence: Pageable, many and small, or large copies with no compute beside them.
Experiment: `pin_memory`; `keep_pinned`; memoizing
Fix: Pin, and copy without waiting; make it once.
"""
