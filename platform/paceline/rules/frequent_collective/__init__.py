"""A reduce or a barrier in every step that the update does not need, as for logging.

Evidence: A reduce or a barrier costs time with no rank late.
Experiment: Throttling
Fix: Reduce only in the steps that read it; remove the barrier.
Limits: A barrier stays if the loop touches files.
"""
