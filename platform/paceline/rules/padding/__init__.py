"""Positions in a batch of sequences that carry nothing, and are computed all the same.

Evidence: Over 60% of the input's positions are padding.
Experiment: `trim_padding`
Fix: `padding="longest"`.
Limits: Tested only with an `attention_mask`. The line is guessed from its text. Not under `run`.
"""
