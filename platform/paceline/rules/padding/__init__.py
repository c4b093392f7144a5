"""Positions in a batch of sequences that carry nothing, and are computed all the same."""
