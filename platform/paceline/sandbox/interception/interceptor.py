"""Translate the paths that a script passes into paths of the shadow, and replace the functions that take them."""

import errno
import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from paceline.core.patching import Builtin
from paceline.sandbox.interception.shadow import Shadow, real_os

# The modules written in C that define the originals.
_DEFINING_MODULES = ("posix", "nt", "_io", "_sqlite3")
_MACOS_MAX_PATH_BYTES = 1024


class Replacement(NamedTuple):
    """A function, and the wrapper that has taken its place."""

    original: Any
    wrapper: Any


class Interceptor:
    """Redirects functions to a shadow, and remembers which ones it has replaced."""

    def __init__(self, shadow: Shadow) -> None:
        self.shadow = shadow
        self.replacements: dict[int, Replacement] = {}  # by the id of the original

    def resolve(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> str:
        name = os.fsdecode(path)
        if not name:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if dir_fd is not None and not os.path.isabs(name):
            name = os.path.join(path_of_descriptor(dir_fd), name)
        return self.shadow.resolve(name, follow=follow)

    def for_reading(self, path: Any) -> Any:
        """Return what to read in place of `path`: the same object, if the run has not touched the file."""
        if not _is_local_path(path) or not os.fspath(path):
            return path
        resolved = self.resolve(path)
        actual = self.shadow.for_reading(resolved)
        if actual == resolved == absolute_path(path):
            return path
        return actual

    def for_writing(self, path: Any, *, keep_content: bool = False) -> Any:
        """Return what to write in place of `path`."""
        if not _is_local_path(path):
            return path
        return self.shadow.for_writing(self.resolve(path), keep_content=keep_content)

    def replace(self, owner: Any, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        """Replace `owner.name`, if this system has it, by `make_wrapper(original)`."""
        original = getattr(owner, name, None)
        if original is None:
            return
        function = make_wrapper(original)
        wrapper = functools.wraps(original)(function) if isinstance(owner, type) else Builtin(original, function)
        setattr(owner, name, wrapper)
        self.replacements[id(original)] = Replacement(original, wrapper)

    def rebind_imports(self, module_prefix: str = "") -> None:
        """Update the modules that took a function by `from ... import` before it was replaced."""
        for name, module in list(sys.modules.items()):
            keeps_originals = name in _DEFINING_MODULES or name.startswith("paceline")
            if isinstance(module, ModuleType) and name.startswith(module_prefix) and not keeps_originals:
                self._rebind(object.__getattribute__(module, "__dict__"))  # which does not wake a lazy module

    def _rebind(self, namespace: dict[str, Any]) -> None:
        # A quick check first: torch alone has thousands of modules, and nearly all hold no such function.
        if self.replacements.keys().isdisjoint(map(id, namespace.values())):
            return
        for key, value in list(namespace.items()):
            if id(value) in self.replacements:
                namespace[key] = self.replacements[id(value)].wrapper


def _is_local_path(value: Any) -> bool:
    """False for descriptors, file objects and URLs, which the same functions often accept."""
    return isinstance(value, (str, bytes, os.PathLike)) and "://" not in os.fsdecode(value)


def absolute_path(path: Any) -> str:
    """Like `os.path.abspath`, but from the real working directory."""
    name: str = os.path.normpath(os.path.join(real_os.getcwd(), os.fsdecode(path)))
    return name


def path_of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MACOS_MAX_PATH_BYTES)).rstrip(b"\0"))
    path: str = real_os.readlink(f"/proc/self/fd/{descriptor}")
    return path
