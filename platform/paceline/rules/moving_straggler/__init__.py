"""The ranks of a job pause at different moments, so each pause holds all of them up.

Evidence: The ranks take turns at being late, as from garbage collection.
Experiment: `quiet_gc`
Fix: As for `garbage_collection`.
"""
