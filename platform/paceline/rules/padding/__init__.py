"""Positions in a batch of sequences that carry nothing, and are computed all the same.

Evidence: Steady. Over 60% of the first layer's positions repeat one id, or zeros.
Experiment: `trim_padding`
Fix: Pad to the batch's longest; bucket by length.
Limits: Tested only with an `attention_mask`. The line is found by its words. Not under `run`.
"""
