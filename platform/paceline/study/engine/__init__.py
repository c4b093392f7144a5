"""Run any command's blocks of runs, with the budget, resuming, progress and updates to MLflow."""
