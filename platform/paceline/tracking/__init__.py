"""A study's files, which are the truth, and the view of them in MLflow."""
