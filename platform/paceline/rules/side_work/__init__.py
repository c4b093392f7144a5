"""Logging, saving, evaluating or copying that the update does not need.

Evidence: Logging, saving, copying or per-step evaluation takes a fifth of the time; or occasional evaluation outweighs
    the training.
Experiment: Throttling
Fix: Do it less often.
"""
