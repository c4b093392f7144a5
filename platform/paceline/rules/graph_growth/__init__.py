"""A tensor that is carried from step to step with its history, so each backward pass is longer."""
