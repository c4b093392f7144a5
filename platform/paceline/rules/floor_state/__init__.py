"""Keep an optimizer's squared gradients from decaying to where their root is slow."""
