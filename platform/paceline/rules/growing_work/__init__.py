"""A line whose time per step rises. It catches any decay or cliff that no other cause explains.

Evidence: Any other slowdown: the line whose time rose.
Experiment: None
Fix: Collect in a list and join once, unless the loop reads the result.
Limits: Names only where the time is spent.
"""
