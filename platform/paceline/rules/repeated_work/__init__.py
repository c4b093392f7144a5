"""The same value computed again: in every step, for a sample in every epoch, or in the backward pass."""
