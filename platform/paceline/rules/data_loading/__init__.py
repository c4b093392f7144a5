"""The training waits for its next batch."""
