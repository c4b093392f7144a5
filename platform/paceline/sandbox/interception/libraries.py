"""Interception for the libraries that open files in C, where Python's `open` never sees them."""

import enum
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from paceline.core.patching import after_import
from paceline.sandbox import plan
from paceline.sandbox.interception.interceptor import Interceptor
from paceline.sandbox.large_files import read_only_database


class _Access(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    BY_MODE = enum.auto()  # the argument after the path is a mode, as for `open`


class _PathArgument(NamedTuple):
    module: str
    function: str  # or Class.method
    position: int
    keyword: str
    access: _Access


_PATH_ARGUMENTS = (
    _PathArgument("torch", "save", 1, "f", _Access.WRITE),
    _PathArgument("torch", "load", 0, "f", _Access.READ),
    _PathArgument("torch.jit", "RecursiveScriptModule.save", 1, "f", _Access.WRITE),
    _PathArgument("torch.jit", "load", 0, "f", _Access.READ),
    _PathArgument("torch.jit", "save", 1, "f", _Access.WRITE),
    _PathArgument("safetensors", "serialize_file", 1, "filename", _Access.WRITE),
    _PathArgument("safetensors", "safe_open", 0, "filename", _Access.READ),
    _PathArgument("h5py", "File.__init__", 1, "name", _Access.BY_MODE),
    _PathArgument("tables", "open_file", 0, "filename", _Access.BY_MODE),
    _PathArgument("pandas", "DataFrame.to_parquet", 1, "path", _Access.WRITE),
    _PathArgument("pandas", "read_parquet", 0, "path", _Access.READ),
    _PathArgument("pyarrow.parquet", "ParquetWriter.__init__", 1, "where", _Access.WRITE),
    _PathArgument("pyarrow.parquet", "ParquetFile.__init__", 1, "source", _Access.READ),
    _PathArgument("pyarrow.parquet", "read_table", 0, "source", _Access.READ),
    _PathArgument("pyarrow.feather", "write_feather", 1, "dest", _Access.WRITE),
    _PathArgument("pyarrow.feather", "read_table", 0, "source", _Access.READ),
    _PathArgument("cv2", "imwrite", 0, "filename", _Access.WRITE),
    _PathArgument("cv2", "imread", 0, "filename", _Access.READ),
)


def install(interceptor: Interceptor) -> None:
    for argument in _PATH_ARGUMENTS:
        after_import(argument.module, functools.partial(_redirect, interceptor, argument))
    after_import("sqlite3", functools.partial(_redirect_sqlite, interceptor))


def _redirect(interceptor: Interceptor, argument: _PathArgument, module: Any) -> None:
    position, keyword = argument.position, argument.keyword

    def make_wrapper(original: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            mode = args[position + 1] if len(args) > position + 1 else kwargs.get("mode", "r")
            if len(args) > position:
                path = _redirected_path(interceptor, args[position], argument.access, mode)
                args = (*args[:position], path, *args[position + 1 :])
            elif keyword in kwargs:
                kwargs[keyword] = _redirected_path(interceptor, kwargs[keyword], argument.access, mode)
            return original(*args, **kwargs)

        return call

    class_name, _, function_name = argument.function.rpartition(".")
    if class_name:
        interceptor.replace(getattr(module, class_name, None), function_name, make_wrapper)
    else:
        interceptor.replace(module, function_name, make_wrapper)
        interceptor.rebind_imports(module.__name__.partition(".")[0])


def _redirected_path(interceptor: Interceptor, path: Any, access: _Access, mode: Any) -> Any:
    if access == _Access.READ:
        return interceptor.for_reading(path)
    if access == _Access.WRITE:
        return interceptor.for_writing(path, keep_content=False)
    if mode == "r":
        return interceptor.for_reading(path)
    return interceptor.for_writing(path, keep_content=mode in ("a", "r+"))


def _redirect_sqlite(interceptor: Interceptor, sqlite3: Any) -> None:
    def make_wrapper(original: Any) -> Callable[..., Any]:
        def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
            name, query = os.fsdecode(database), ""
            if kwargs.get("uri") and name.startswith("file:"):
                name, _, query = name.removeprefix("file:").partition("?")
                name = unquote(name.removeprefix("//localhost").removeprefix("//"))
            if name in ("", ":memory:") or "mode=memory" in query:
                return original(database, *args, **kwargs)
            kwargs["uri"] = True
            return original(_database_uri(interceptor, name, query), *args, **kwargs)

        return connect

    interceptor.replace(sqlite3, "connect", make_wrapper)
    interceptor.rebind_imports("sqlite3")


def _database_uri(interceptor: Interceptor, name: str, query: str) -> str:
    """Return the URI of the run's own copy of a database, or a read-only one if it is too large to copy."""
    shadow = interceptor.shadow
    path = interceptor.resolve(name)
    status = shadow.status(path)
    if shadow.for_reading(path) == path:  # the run has no copy yet
        if status is not None and status.st_size > plan.LARGEST_COPY_BYTES:
            return read_only_database(path)
        for journal in (path + "-wal", path + "-journal"):  # they can hold committed rows
            if shadow.status(journal) is not None:
                shadow.for_writing(journal)
    return f"file:{quote(shadow.for_writing(path))}?{query}"
