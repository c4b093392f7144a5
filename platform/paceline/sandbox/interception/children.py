"""Keep child programs and C libraries working under interception, although they do not see the shadow.

Temporary files and sockets go to a real folder of the run's own, which the compiler behind torch.compile and
torch's shared-memory manager can reach.
"""

import hashlib
import inspect
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

from paceline.core.patching import wrap
from paceline.sandbox import landlock
from paceline.sandbox.paths import is_inside_any
from paceline.sandbox.plan import Sandbox

# These programs train, or start what does, so they need shared memory. A Python among them is intercepted again.
_NEEDS_SHARED_MEMORY = re.compile(r"python|\.py\b|torchrun|accelerate|deepspeed|mpirun|mpiexec")
_SOCKET_NAME_LENGTH = 12  # the whole path of a socket holds only about 100 bytes


def install(sandbox: Sandbox, writable: list[str]) -> None:
    temporary = sandbox.temporary
    if temporary is None:
        return
    _redirect_temporary_files(temporary, sandbox.users_temporary)
    _redirect_sockets(temporary, writable)
    if landlock.version():
        _confine_child_programs(temporary, writable)


def _redirect_temporary_files(temporary: str, users_temporary: str | None) -> None:
    # The script still sees the user's TMPDIR, where it may have data. C code and child programs see the run's.
    os.environ.pop("TMPDIR", None)
    if users_temporary:
        os.environ["TMPDIR"] = users_temporary
    os.putenv("TMPDIR", temporary)

    @wrap(tempfile, "_sanitize_params")  # which all of that module's functions call
    def _(original: Any) -> Any:
        def sanitize_params(prefix: Any, suffix: Any, folder: Any) -> Any:
            prefix, suffix, chosen_folder, path_type = original(prefix, suffix, folder)
            if folder is None:
                chosen_folder = temporary if path_type is str else os.fsencode(temporary)
            return prefix, suffix, chosen_folder, path_type

        return sanitize_params


def _substitute_socket_path(address: Any, temporary: str, writable: list[str]) -> str | None:
    """Return the path in `temporary` that stands for a Unix socket's, or None if the address needs no substitute."""
    if not isinstance(address, (str, bytes)):
        return None
    name = os.fsdecode(address)
    if not name or name.startswith("\0"):  # an abstract socket has no file
        return None
    path = os.path.realpath(name)
    if is_inside_any(path, writable):
        return None
    return os.path.join(temporary, hashlib.sha256(os.fsencode(path)).hexdigest()[:_SOCKET_NAME_LENGTH])


def _redirect_sockets(temporary: str, writable: list[str]) -> None:
    def wrap_bind(original: Any) -> Any:
        def bind(self: Any, address: Any) -> None:
            substitute = _substitute_socket_path(address, temporary, writable)
            if substitute is not None:
                open(address, "xb").close()  # in the shadow, for the script to find and remove
                if os.path.exists(substitute):
                    os.unlink(substitute)
                address = substitute
            original(self, address)

        return bind

    def wrap_connect(original: Any) -> Any:
        def connect(self: Any, address: Any) -> Any:
            substitute = _substitute_socket_path(address, temporary, writable)
            if substitute is not None and os.path.exists(substitute):
                address = substitute
            return original(self, address)

        return connect

    wrap(socket.socket, "bind")(wrap_bind)
    wrap(socket.socket, "connect")(wrap_connect)
    wrap(socket.socket, "connect_ex")(wrap_connect)


def _confine_child_programs(temporary: str, writable: list[str]) -> None:
    """Give child programs the run's temporary folder, and keep those that do not train out of /dev/shm."""

    @wrap(subprocess.Popen, "__init__")
    def _(original: Any) -> Any:
        signature = inspect.signature(original)

        def init(*args: Any, **kwargs: Any) -> None:
            arguments = signature.bind(*args, **kwargs).arguments
            if arguments.get("env") is not None:
                arguments["env"] = {**arguments["env"], "TMPDIR": temporary}
            if not _NEEDS_SHARED_MEMORY.search(str(arguments["args"])):
                arguments["preexec_fn"] = _confining_first(writable, arguments.get("preexec_fn"))
            original(**arguments)

        return init

    wrap(os, "system")(lambda original: _system_by_subprocess)


def _confining_first(writable: list[str], users_preexec_fn: Callable[[], Any] | None) -> Callable[[], None]:
    def preexec_fn() -> None:
        landlock.confine(writable, shared_memory=False)
        if users_preexec_fn:
            users_preexec_fn()

    return preexec_fn


def _system_by_subprocess(command: Any) -> int:
    """Act as `os.system`, which returns a wait status: the exit code in the high byte, or else the signal."""
    code = subprocess.call(command, shell=True, close_fds=False)
    return code << 8 if code >= 0 else -code
