"""The batch size of the training's DataLoader."""
