"""Gradients are exchanged after every backward pass, though only the last before an update has to."""
