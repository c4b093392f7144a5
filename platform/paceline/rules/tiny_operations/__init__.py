"""A Python loop over elements, or many torch operations that are too small to repay their dispatch."""
