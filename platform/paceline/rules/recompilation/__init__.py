"""torch.compile compiling again and again, because a shape or a Python value keeps changing.

Evidence: Spikes. Compilations in over three steps, and the failed guard.
Experiment: `eager`
Fix: Fixed shapes, or `dynamic=True`.
Limits: A compiled script is not inspected.
"""
