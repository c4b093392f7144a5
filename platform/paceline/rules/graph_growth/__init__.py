"""A tensor that is carried from step to step with its history, so each backward pass is longer.

Evidence: Decay in backward. The autograd graph grows; the line carries a tensor across steps.
Experiment: `cut_graph`
Fix: `.detach()`, which changes the gradients.
Limits: A tensor in a closure or library is not named.
"""
