"""torch.compile compiling again and again, because a shape or a Python value keeps changing.

Evidence: `torch.compile` compiles in more than three steps.
Experiment: `eager`
Fix: `dynamic=True`, or no compiling.
Limits: A compiled script is not timed line by line.
"""
