"""Collectives run with no compute beside them."""
