"""Logging, saving, evaluating or copying that the update does not need."""
