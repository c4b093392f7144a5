"""The number of worker processes of the training's DataLoader."""
