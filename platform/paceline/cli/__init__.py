"""The `paceline` command. It imports nothing but click until it knows what is asked.

Each command has one declaration in app.py.
"""

from paceline.cli.entry import main, parse

__all__ = ["main", "parse"]
