"""The default test for a file of the user's own code, for callers that do not pass one."""

from paceline.probe import frames


def by_probe(path: str) -> bool:
    return frames.owner_of(path) == frames.USER
