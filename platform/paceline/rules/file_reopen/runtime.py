"""Open a file that is only read once in each process, and hand out the same handle or content again."""

import functools
import os
from typing import Any

from paceline.core.patching import after_import, wrap
from paceline.rules.setting import Setting

_MOST_KEPT = 256  # each may hold a descriptor, of which a process often has only 1024
# Functions that read or open a whole file, whose result one process can keep.
_READERS = (
    ("numpy", "load"),
    ("torch", "load"),
    ("tarfile", "open"),
    ("pandas", "read_csv"),
    ("pandas", "read_parquet"),
    ("pandas", "read_pickle"),
    ("pandas", "read_hdf"),
)


def _identity(path: Any, *details: Any) -> Any:
    """A key for one version of one file in this process; None if it is not a plain path."""
    if not isinstance(path, (str, os.PathLike)):
        return None
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return os.getpid(), status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size, repr(details)


class KeepFilesOpen(Setting):
    """Memoizes the usual readers and file classes by path, once the training has begun."""

    name = "keep_files_open"
    code = "open the file once in each process, and keep the handle"
    only_measures = True

    def apply(self, value: Any) -> None:
        self._kept: dict[Any, Any] = {}
        after_import("h5py", lambda h5py: self._share_handles(h5py.File))
        after_import("zipfile", lambda zipfile: self._share_handles(zipfile.ZipFile))
        for module, name in _READERS:
            after_import(module, functools.partial(self._keep_results, name))

    def _share_handles(self, kind: Any) -> None:
        @wrap(kind, "__init__")
        def _(original: Any) -> Any:
            def init(file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
                key = _identity(name, kind, args, kwargs) if mode == "r" and self.probe.training else None
                if key not in self._kept:
                    original(file, name, mode, *args, **kwargs)
                    if key is None or len(self._kept) >= _MOST_KEPT:
                        return
                    self._kept[key] = file
                vars(file).update(vars(self._kept[key]), close=lambda: None)

            return init

    def _keep_results(self, name: str, module: Any) -> None:
        @wrap(module, name)
        def _(original: Any) -> Any:
            def read(*args: Any, **kwargs: Any) -> Any:
                mode = kwargs.get("mode", args[1] if name == "open" and len(args) > 1 else "r")
                reads = args and str(mode).startswith("r") and self.probe.training
                key = _identity(args[0], name, args[1:], kwargs) if reads else None
                if key not in self._kept:
                    result = original(*args, **kwargs)
                    if key is None or len(self._kept) >= _MOST_KEPT:
                        return result
                    if hasattr(type(result), "close") and hasattr(result, "__dict__"):
                        result.close = lambda: None
                    self._kept[key] = result
                return self._kept[key]

            return read
