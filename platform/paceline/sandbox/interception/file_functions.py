"""Send the file operations of Python's standard library through the shadow."""

import builtins
import functools
import io
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import FrameType, SimpleNamespace
from typing import Any

from paceline.sandbox import landlock
from paceline.sandbox.interception.interceptor import Interceptor, path_of_descriptor
from paceline.sandbox.interception.scandir import DirEntry, ScandirIterator
from paceline.sandbox.interception.shadow import real_os
from paceline.sandbox.large_files import WRITE_FLAGS

CHANGE_FLAGS = WRITE_FLAGS | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def install(interceptor: Interceptor) -> None:
    wrappers = _Wrappers(interceptor)
    for names, make_wrapper in wrappers.for_os_module().items():
        for name in names:
            interceptor.replace(os, name, make_wrapper)
    interceptor.replace(builtins, "open", wrappers.builtin_open)
    _redirect_imports(interceptor)

    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        for original, wrapper in interceptor.replacements.values():
            if original in supported:
                supported.add(wrapper)
    interceptor.rebind_imports()
    _rebind_class_attributes(interceptor)
    _rebind_tempfile()


def is_open_with_opener(frame: FrameType) -> bool:
    """Whether this frame is the wrapper of `open`, in a call that was given an opener."""
    return frame.f_code.co_name == "open_file" and frame.f_locals["kwargs"].get("opener") is not None


class _Wrappers:
    """Each method takes an original function, and returns the one that replaces it."""

    def __init__(self, interceptor: Interceptor) -> None:
        self._interceptor = interceptor
        self._shadow = interceptor.shadow
        self._resolve = interceptor.resolve

    def for_os_module(self) -> dict[tuple[str, ...], Callable[[Any], Any]]:
        def on_path(locate: Callable[[str], str], *, follows_links: bool) -> Callable[[Any], Any]:
            return functools.partial(self._single_path, locate=locate, follows_links=follows_links)

        shadow = self._shadow
        return {
            ("stat", "access", "statvfs", "listxattr", "getxattr", "chdir"): on_path(
                shadow.for_reading, follows_links=True
            ),
            ("lstat", "readlink"): on_path(shadow.for_reading, follows_links=False),
            ("truncate", "chflags"): on_path(shadow.for_writing, follows_links=True),
            ("chmod", "chown", "utime", "setxattr", "removexattr"): self._set_attribute,
            ("mkdir", "mkfifo", "mknod"): on_path(shadow.for_creating, follows_links=False),
            ("remove", "unlink"): functools.partial(self._remove, folder=False),
            ("rmdir",): functools.partial(self._remove, folder=True),
            ("rename", "replace"): self._rename,
            ("symlink",): self._symlink,
            ("link",): self._link,
            ("getcwd",): self._getcwd,
            ("listdir",): self._listdir,
            ("scandir",): self._scandir,
            ("open",): self._os_open,
        }

    def _single_path(self, original: Any, locate: Callable[[str], str], follows_links: bool) -> Any:
        def call(path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
            if isinstance(path, int):
                return original(path, *args, **kwargs)
            follow = follows_links and kwargs.get("follow_symlinks", True)
            try:
                actual = locate(self._resolve(path, dir_fd, follow=follow))
                return original(actual, *args, **kwargs)
            except OSError as error:
                if original.__name__ == "access":  # which never raises
                    return False
                error.filename = os.fspath(path)
                raise

        return call

    def _set_attribute(self, original: Any) -> Any:
        if landlock.can_freeze_attributes():
            original = _by_descriptor(original)
        return self._single_path(original, self._shadow.for_writing, follows_links=True)

    def _remove(self, _original: Any, folder: bool) -> Any:
        def remove(path: Any, *, dir_fd: int | None = None) -> None:
            self._shadow.remove(self._resolve(path, dir_fd, follow=False), folder=folder)

        return remove

    def _rename(self, _original: Any) -> Any:
        def rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
            source = self._resolve(src, src_dir_fd, follow=False)
            target = self._resolve(dst, dst_dir_fd, follow=False)
            self._shadow.move(source, target)

        return rename

    def _symlink(self, original: Any) -> Any:
        def symlink(src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
            target = self._shadow.for_creating(self._resolve(dst, dir_fd, follow=False))
            original(src, target, *args, **kwargs)

        return symlink

    def _link(self, original: Any) -> Any:
        def link(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None, **_: Any) -> None:
            # Link to the run's own copy: a write through a link to the real file would reach that file.
            source = self._shadow.for_writing(self._resolve(src, src_dir_fd))
            target = self._shadow.for_creating(self._resolve(dst, dst_dir_fd, follow=False))
            original(source, target)

        return link

    def _getcwd(self, original: Any) -> Any:
        def getcwd() -> str:
            return self._shadow.visible_path(original())

        return getcwd

    def _resolve_folder(self, path: Any) -> str:
        if isinstance(path, int):
            return self._shadow.resolve(path_of_descriptor(path))
        return self._resolve(path)

    def _listdir(self, original: Any) -> Any:
        def listdir(path: Any = ".") -> Any:
            if path is None:
                path = "."
            folder = self._resolve_folder(path)
            if not self._shadow.may_have_changed(folder):
                return original(self._interceptor.for_reading(path))
            names = self._shadow.list_folder(folder)
            if isinstance(path, bytes):
                return [os.fsencode(name) for name in names]
            return names

        return listdir

    def _scandir(self, original: Any) -> Any:
        def scandir(path: Any = ".") -> Any:
            if path is None:
                path = "."
            folder = self._resolve_folder(path)
            if not self._shadow.may_have_changed(folder) and self._interceptor.for_reading(path) is path:
                return original(path)
            parent = folder if isinstance(path, int) else os.fspath(path)
            return ScandirIterator([DirEntry(parent, name) for name in os.listdir(path)])

        return scandir

    def _os_open(self, original: Any) -> Any:
        def open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
            resolved = self._resolve(path, dir_fd, follow=not flags & getattr(os, "O_NOFOLLOW", 0))
            if not flags & CHANGE_FLAGS:
                actual = self._shadow.for_reading(resolved)
            elif flags & os.O_CREAT and flags & os.O_EXCL:
                actual = self._shadow.for_creating(resolved)
            else:
                actual = self._shadow.for_writing(resolved, keep_content=not flags & os.O_TRUNC)
            return original(actual, flags, mode)

        return open_descriptor

    def builtin_open(self, original: Any) -> Any:
        # `is_open_with_opener` knows this function and its `kwargs` by their names.
        def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("opener") is None:  # an opener goes through `os.open`
                file = self._path_for_mode(file, mode)
            return original(file, mode, *args, **kwargs)

        return open_file

    def _path_for_mode(self, file: Any, mode: str) -> Any:
        if "w" in mode or "x" in mode:
            return self._interceptor.for_writing(file, keep_content=False)
        if "a" in mode or "+" in mode:
            return self._interceptor.for_writing(file, keep_content=True)
        return self._interceptor.for_reading(file)


def _by_descriptor(original: Any) -> Any:
    """Make a change of attributes by descriptor, since `landlock.freeze_attributes` voids those made by name."""

    @functools.wraps(original)
    def call(path: str, *args: Any, follow_symlinks: bool = True, **kwargs: Any) -> Any:
        file_type = stat.S_IFMT(real_os.lstat(path).st_mode)
        if file_type not in (stat.S_IFREG, stat.S_IFDIR) or not real_os.access(path, os.R_OK):
            return None
        descriptor = real_os.open(path, os.O_RDONLY)
        try:
            return original(descriptor, *args, **kwargs)
        finally:
            os.close(descriptor)

    return call


def _redirect_imports(interceptor: Interceptor) -> None:
    """Find and read modules through the shadow too, since the run may have its own versions of them."""

    def wrap_open_code(original: Any) -> Any:
        return lambda path: original(interceptor.for_reading(path))

    def wrap_get_data(original: Any) -> Any:
        return lambda loader, path: original(loader, interceptor.for_reading(path))

    interceptor.replace(io, "open_code", wrap_open_code)
    interceptor.replace(SourceFileLoader, "get_data", wrap_get_data)
    # importlib looks for modules without the `os` module, through its own reference to `posix` or `nt`.
    importlib_globals = vars(sys.modules[SourceFileLoader.__module__])
    functions = {**vars(importlib_globals["_os"]), "stat": os.stat, "listdir": os.listdir}
    importlib_globals["_os"] = SimpleNamespace(**functions)


def _rebind_class_attributes(interceptor: Interceptor) -> None:
    """Update the classes in which some versions of Python keep these functions: pathlib's in 3.10, glob's in 3.13."""
    for module_name, class_name in (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber")):
        holder = getattr(sys.modules.get(module_name), class_name, None)
        if holder is None:
            continue
        for name, value in list(vars(holder).items()):
            function = getattr(value, "__func__", value)  # it may be a staticmethod
            if replacement := interceptor.replacements.get(id(function)):
                setattr(holder, name, replacement.wrapper)


def _rebind_tempfile() -> None:
    """Update the default arguments in which `tempfile`, if it was imported earlier, keeps the original `os.unlink`."""
    for method in vars(vars(tempfile)["_TemporaryFileCloser"]).values():
        if defaults := getattr(method, "__defaults__", None):
            method.__defaults__ = tuple(
                os.unlink if getattr(default, "__name__", "") == "unlink" else default for default in defaults
            )
