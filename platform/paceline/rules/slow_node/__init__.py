"""Whichever ranks of a job are on one node, the others wait for them."""
