"""Threads that are started again and again, and keep running.

Evidence: Busy threads from one line pile up.
Experiment: None
Fix: Advice: start one, or join each.
Limits: Python threads only.
"""
