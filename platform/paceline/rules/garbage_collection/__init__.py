"""Python's cycle collector: called by hand, or walking an ever larger heap."""
