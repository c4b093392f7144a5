"""A line that holds the training up: in stalls, by waiting in every step, or from another thread.

Evidence: A line holds the stalls or waits in every step, or a thread holds the GIL.
Experiment: Throttling
Fix: Less often, or in the background.
"""
