"""The ranks of a job pause at different moments, so each pause holds all of them up."""
