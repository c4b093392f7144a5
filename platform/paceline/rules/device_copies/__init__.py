"""The GPU spends its time copying within its own memory."""
