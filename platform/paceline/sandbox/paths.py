"""Small helpers for the paths that the parts of the sandbox compare."""

import os
from collections.abc import Iterable

MAX_SYMLINKS = 40  # in one path; the kernel gives up at the same number


def is_inside_any(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` lies strictly below one of the folders. Links must have been resolved already."""
    return path.startswith(tuple(folder + os.sep for folder in folders))
