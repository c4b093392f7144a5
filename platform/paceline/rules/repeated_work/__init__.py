"""The same value computed again: in every step, for a sample in every epoch, or in the backward pass.

Evidence: The same value in every step, or for a sample in every epoch; a new loader pass per batch; gradient
    checkpointing.
Experiment: Memoizing; `keep_iterators`; `keep_activations`
Fix: Compute it once.
Limits: A value is reported only once proven. Samples need a second epoch.
"""
