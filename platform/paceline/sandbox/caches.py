"""The cache folders that a trial really writes to, since downloads and compiled kernels are costly to make again.

The variables that move these caches often point at a scratch disk that also holds checkpoints. So only a folder
that is plainly a library's own is kept. Any other is protected like the rest of the user's files.
"""

import contextlib
import getpass
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

COMPILER_CACHES = ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
_LIBRARY_FOLDER_NAME = re.compile(
    r"hugging_?face|(^|[._-])hf($|[._-])|^hub$|^xet$|inductor|triton|torch_extensions|ComputeCache"
)
# Anyone's folder may have one of these names, so the name of its parent decides.
_GENERIC_NAMES = ("datasets", "modules", "cache")


class Caches(NamedTuple):
    """The libraries' caches, split by whether a trial may really write to them."""

    kept: list[str]  # paths
    protected: list[str]  # the names of their variables


def classify(environment: Mapping[str, str], cwd: str) -> Caches:
    caches = Caches(kept=[], protected=[])
    for variable, location in _locations(environment).items():
        folder = Path(cwd, location)
        real_path = os.path.realpath(folder)
        if _has_library_name(folder) and not _holds_project_or_home(real_path, cwd):
            caches.kept.append(real_path)
        else:
            caches.protected.append(variable)
    return caches


def _has_library_name(folder: Path) -> bool:
    name = folder.parent.name if folder.name in _GENERIC_NAMES else folder.name
    return _LIBRARY_FOLDER_NAME.search(name) is not None


def _holds_project_or_home(folder: str, cwd: str) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(folder) for path in (cwd, os.path.expanduser("~")))


def _locations(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the folder of each cache, keyed by the variable that names it directly."""
    home = environment.get("HOME") or os.path.expanduser("~")
    cache_home = environment.get("XDG_CACHE_HOME") or f"{home}/.cache"
    temporary = environment.get("TMPDIR") or environment.get("TEMP") or environment.get("TMP") or "/tmp"
    torch_home = environment.get("TORCH_HOME") or f"{cache_home}/torch"
    hf_home = environment.get("HF_HOME") or f"{cache_home}/huggingface"
    defaults = {
        "torch.hub": os.path.join(torch_home, "hub"),
        "HF_HUB_CACHE": f"{hf_home}/hub",
        "HF_XET_CACHE": f"{hf_home}/xet",
        "HF_DATASETS_CACHE": f"{hf_home}/datasets",
        "HF_MODULES_CACHE": f"{hf_home}/modules",
        "TORCH_EXTENSIONS_DIR": f"{cache_home}/torch_extensions",
        "TORCHINDUCTOR_CACHE_DIR": f"{temporary}/torchinductor_{_user_name()}",
        "TRITON_CACHE_DIR": f"{home}/.triton/cache",
        "CUDA_CACHE_PATH": f"{home}/.nv/ComputeCache",
    }
    locations = {}
    for variable, default in defaults.items():
        location = environment.get(variable) or default
        if location == "~" or location.startswith("~/"):
            location = home + location.removeprefix("~")
        locations[variable] = location
    return locations


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"


@contextlib.contextmanager
def created(folders: list[str]) -> Iterator[None]:
    """Create the folders, since the kernel can exempt only one that exists. Remove those that the run leaves empty."""
    new_folders: list[Path] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, new_folders)
        for folder in map(Path, folders):
            with contextlib.suppress(OSError):
                new_folders += [path for path in (folder, *folder.parents) if not path.exists()]
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_locked(folder, shared=True))
        yield


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        # The lock fails while a run of another study uses the folder.
        with contextlib.suppress(OSError), _locked(folder, shared=False):
            folder.rmdir()


@contextlib.contextmanager
def _locked(folder: Path, *, shared: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
