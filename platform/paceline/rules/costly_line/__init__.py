"""The catch-all: a statement outside the model's arithmetic that takes a fifth of the time."""
