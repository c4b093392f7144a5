"""Collectives run with no compute beside them.

Evidence: Collectives with no compute beside them, waiting included. On a CPU, half the time is communication.
Experiment: None
Fix: Advice, by the collective.
"""
