"""The GPU spends its time copying within its own memory.

Evidence: Copies within the GPU, with no compute beside them.
Experiment: None
Fix: Advice: fewer clones.
"""
