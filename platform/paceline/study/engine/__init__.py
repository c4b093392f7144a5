"""Run any command's blocks, with the budget, resuming, progress and MLflow."""
