"""The ranks of a job pause at different moments, so each pause holds all of them up.

Evidence: The ranks take turns at being late, as by collections at different moments.
Experiment: `quiet_gc`
Fix: Quiet the collector, or pause together.
"""
