"""Logging, saving, evaluating or copying that the update does not need.

Evidence: Logging, saving, copying or evaluating in every step takes a fifth of the time; or occasional evaluation
    outweighs the training.
Experiment: Throttling
Fix: Do it so rarely that it costs about 5%, and once at the end; evaluate under `no_grad`.
Limits: Not throttled if its result reaches a scheduler, the loss or a `break`.
"""
