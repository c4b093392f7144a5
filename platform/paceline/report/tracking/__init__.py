"""A view of the studies in MLflow, and the servers that show it."""
