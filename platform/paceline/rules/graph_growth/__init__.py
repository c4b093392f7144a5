"""A tensor that is carried from step to step with its history, so each backward pass is longer.

Evidence: A tensor carried across steps makes the autograd graph grow.
Experiment: `cut_graph`
Fix: `.detach()`, which changes the gradients.
Limits: A tensor in a closure or library is not named.
"""
