"""Have the training's DataLoader put its batches in page-locked memory, from which a GPU copies faster."""
