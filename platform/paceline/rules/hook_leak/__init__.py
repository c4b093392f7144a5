"""Hooks that are registered again and again, and never removed."""
