"""The ranks of a job are given unequal work in a step, so all wait for the one with the most.

Evidence: The late rank is the one with the largest input.
Experiment: None
Fix: Advice: one batch size, or group by length.
"""
