"""What to run, and the files that it is made of."""
