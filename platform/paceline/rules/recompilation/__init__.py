"""torch.compile compiling again and again, because a shape or a Python value keeps changing."""
