"""Tell the watcher of `paceline run` how the training has ended, and wait for its verdict.

The training is the process that the user started, so the shell's prompt and the next command come after that.
"""

import atexit
import contextlib
import ctypes
import os
import signal
import socket
import struct
import sys

from paceline.probe.spec import Spec
from paceline.probe.stream import say

# The first byte says what the second is.
EXITS = b"E"
DIES_BY_SIGNAL = b"S"
_LONGEST_WAIT_SECONDS = 60  # a watcher that hangs must not keep the process for good
_UNBUFFERED = 2  # C's _IONBF


def is_possible() -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "on_exit")


def arrange(spec: Spec) -> None:
    """Register the report. Done before the script's first line, it runs after all of the script's exit handlers."""
    atexit.register(_at_exit, spec)


def send_now(spec: Spec, message: bytes) -> None:
    """Report an end that no exit handler will see, and wait for the verdict."""
    with contextlib.suppress(OSError):
        connection = _connect(spec)
        if connection is not None:
            with connection:
                connection.sendall(message)
                # With the GIL held: the script's other threads must not run on, as they would not have.
                ctypes.PyDLL(None).read(connection.fileno(), ctypes.create_string_buffer(1), ctypes.c_size_t(1))


def _connect(spec: Spec) -> socket.socket | None:
    if spec.watcher is None or os.getpid() != spec.pid:
        return None
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # a watcher that dies must not take the exit code
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(True)  # whatever default timeout the script has set
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _LONGEST_WAIT_SECONDS, 0))
    if connection.connect_ex("\0" + spec.watcher):
        connection.close()
        say(f"its watcher is gone. For the verdict: {spec.report_command}")
        return None
    return connection


def _at_exit(spec: Spec) -> None:
    if type(getattr(sys, "last_value", None)) is KeyboardInterrupt:  # Python will now end itself by SIGINT
        send_now(spec, DIES_BY_SIGNAL + bytes([signal.SIGINT]))
        return
    with contextlib.suppress(OSError):
        connection = _connect(spec)
        if connection is None:
            return
        connection.sendall(EXITS)
        # No Python code ever sees the exit code, but C's exit handlers do: fputc(code, file) sends it, and
        # fgetc(file) then waits. They run, last registered first, once Python has flushed and closed everything.
        libc = ctypes.CDLL(None)
        libc.fdopen.restype = ctypes.c_void_p
        reading = ctypes.c_void_p(libc.fdopen(os.dup(connection.fileno()), b"r"))
        writing = ctypes.c_void_p(libc.fdopen(connection.detach(), b"w"))
        if reading and writing:
            libc.setvbuf(writing, None, _UNBUFFERED, ctypes.c_size_t(0))
            libc["__cxa_atexit"](libc.fgetc, reading, None)
            libc.on_exit(libc.fputc, writing)
