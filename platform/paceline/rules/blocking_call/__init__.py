"""A line that holds the training up: in stalls, by waiting in every step, or from another thread.

Evidence: A line stalls or waits, or another thread holds the GIL.
Experiment: Throttling
Fix: Run it less often, as for `side_work`.
"""
