"""Threads that are started again and again, and keep running."""
