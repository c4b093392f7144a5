"""A line whose time per step rises. It catches any decay or cliff that no other cause explains.

Evidence: Any other decay or cliff: the line whose time rose, and its library call.
Experiment: None
Fix: Bound what the line goes through.
Limits: Names only where the time is spent.
"""
