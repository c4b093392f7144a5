"""What one run's sandbox is to be, and how it refuses a write."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from paceline.core.values import StrEnum

# Copying a file this large for every run would fill the disk, and be most of what is measured.
LARGEST_COPY_BYTES = 1 << 30


class Method(StrEnum):
    OVERLAY = "overlay"
    INTERCEPTION = "interception"


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    method: Method
    folder: str  # the run's own
    kept: tuple[str, ...] = ()  # caches, which a trial really writes to
    temporary: str | None = None  # the trial's own temporary folder
    users_temporary: str | None = None  # TMPDIR as the user set it
    # In Latin-1, what the run sees in place of files that are patched, or were edited meanwhile. None is no file.
    files: Mapping[str, str | None] = field(default_factory=dict)


def refusal(path: str, reason: str) -> PermissionError:
    return PermissionError(13, f"Paceline refused this write, since a trial run must leave no trace: {reason}", path)


def too_large(path: str) -> PermissionError:
    return refusal(path, "the file is over 1 GB, too large to copy for each run. Open it read-only if it is only read")
