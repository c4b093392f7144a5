"""Python's cycle collector: called by hand, or walking an ever larger heap.

Evidence: The collector's pauses, and explicit calls.
Experiment: `quiet_gc`
Fix: Remove `gc.collect()`; `gc.freeze()`.
Limits: Loader workers are not measured. `run` gives a line only for `gc.collect()`.
"""
