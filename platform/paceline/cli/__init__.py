"""The `paceline` command. It imports nothing heavy until it knows what is asked."""

from paceline.cli.commands import main

__all__ = ["main"]
