"""Loader workers that are started afresh for every epoch, when epochs are short."""
