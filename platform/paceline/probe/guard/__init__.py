"""Keep a trial run from changing the user's files or reaching their logging services.

The guard is up before the script's first line and never writes anything back, so killing
Paceline at any moment leaves the user's files as they were.
"""

from __future__ import annotations

import getpass
import os
import sys

from paceline.probe.spec import Spec

OVERLAY, INTERCEPTION = "overlay", "interception"
# Copying a file this large for every run would fill the disk, and be most of what is measured.
LARGEST_COPY_BYTES = 1 << 30


def caches() -> list[str]:
    """Downloads and compiled kernels: costly to make again, and harmless to keep."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    # Not tempfile.gettempdir(): it tries a write, which a worker that has yet to be redirected may not make.
    temporary = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
    places = {
        "HF_HOME": os.path.join(base, "huggingface"),
        "HF_HUB_CACHE": None,
        "TORCH_HOME": os.path.join(base, "torch"),
        "TORCH_EXTENSIONS_DIR": os.path.join(base, "torch_extensions"),
        "TORCHINDUCTOR_CACHE_DIR": os.path.join(temporary, f"torchinductor_{user}"),
        "TRITON_CACHE_DIR": os.path.expanduser("~/.triton"),
        "CUDA_CACHE_PATH": os.path.expanduser("~/.nv"),
    }
    found = [os.path.realpath(path) for name, usual in places.items() if (path := os.environ.get(name) or usual)]
    # A cache that was pointed at the project or the home folder would exempt everything in it.
    precious = [os.path.realpath(path) + os.sep for path in (os.getcwd(), os.path.expanduser("~"))]
    return [path for path in found if not any(one.startswith(path.rstrip(os.sep) + os.sep) for one in precious)]


def engage(spec: Spec, *, first: bool) -> None:
    """`first` is the run's own process; its descendants inherit what the kernel enforces."""
    if spec.guard is None:
        return
    from paceline.probe.guard import services

    scratch, real = os.path.join(spec.folder, "scratch"), [os.path.realpath(spec.folder), *caches()]
    if first:
        os.makedirs(scratch, exist_ok=True)
    if spec.guard == OVERLAY:
        from paceline.probe.guard import large, overlay

        if first:
            overlay.enter(scratch, real)
        large.refuse_edits(scratch, real)
    else:
        from paceline.probe.guard import interception, landlock

        sys.dont_write_bytecode = True
        if first:
            landlock.confine(real)
        interception.install(os.path.realpath(scratch), real)
    services.silence(scratch)


def refusal(path: str, reason: str) -> PermissionError:
    return PermissionError(13, f"Paceline refused this write, since a trial run must leave no trace: {reason}", path)


def too_large(path: str) -> PermissionError:
    return refusal(path, "the file is over 1 GB, too large to copy for each run. Open it read-only if it is only read")
