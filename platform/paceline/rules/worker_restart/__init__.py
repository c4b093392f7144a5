"""Loader workers that are started afresh for every epoch, when epochs are short.

Evidence: Each epoch's first batch stalls.
Experiment: `persistent_workers`
Fix: `persistent_workers=True`.
Limits: It can change the shuffling order.
"""
