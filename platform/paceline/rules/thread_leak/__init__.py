"""Threads that are started again and again, and keep running.

Evidence: Decay. Busy threads from one line pile up.
Experiment: None
Fix: Start one, or join each.
Limits: Python threads only.
"""
