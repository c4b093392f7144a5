"""Collectives run with no compute beside them.

Evidence: Collectives with no compute beside them. On a CPU, they take half the time.
Experiment: None
Fix: Advice, depending on the collective.
"""
