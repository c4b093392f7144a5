"""The hooks in each Python process of a filtered trial, which inform its supervisor and spare it needless calls."""

import contextlib
import errno
import faulthandler
import os
import socket
import subprocess
from typing import Any

from paceline.core.patching import after_import, before, wrap
from paceline.sandbox.network import callers, seccomp
from paceline.sandbox.network.notes import IsUserFile, NoteWriter


def install(scratch: str, is_user_file: IsUserFile) -> None:
    descriptor = os.open(os.path.join(scratch, callers.STACKS_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(callers.signal_number(), descriptor, all_threads=False)
    notes = NoteWriter(scratch, is_user_file)
    _note_resolved_names(notes)
    _note_started_programs(notes)
    _repeat_cancelled_connects()
    _bypass_supervisor_for_data_loaders()


def _note_resolved_names(notes: NoteWriter) -> None:
    @wrap(socket, "getaddrinfo")
    def _(original: Any) -> Any:
        def resolve(host: Any, *args: Any, **kwargs: Any) -> Any:
            with notes.resolving():
                found = original(host, *args, **kwargs)
            ips = sorted({str(entry[4][0]) for entry in found})
            if host and os.fsdecode(host) not in ips:
                notes.note_name(os.fsdecode(host), ips)
            return found

        return resolve


def _note_started_programs(notes: NoteWriter) -> None:
    @wrap(subprocess.Popen, "_execute_child")
    def _(original: Any) -> Any:
        def start(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            notes.note_start(self.pid)

        return start


def _bypass_supervisor_for_data_loaders() -> None:
    """Let through unsupervised the connect and sendmsg with which a DataLoader's worker hands each tensor over."""
    sharers: set[str] = set()  # the sockets through which this trial's processes share descriptors

    def note_sharers(module: Any) -> None:
        before(module._resource_sharer, "get_connection", lambda ticket: sharers.add(ticket[0]))

    after_import("multiprocessing.resource_sharer", note_sharers)

    @wrap(socket.socket, "connect")
    def _(original: Any) -> Any:
        def connect(self: Any, address: Any) -> None:
            is_sharer = isinstance(address, str) and address in sharers
            if is_sharer and seccomp.connect_unsupervised(self, address):
                return
            original(self, address)

        return connect

    @wrap(socket.socket, "sendmsg")
    def _(original: Any) -> Any:
        def sendmsg(self: Any, buffers: Any, ancillary: Any = (), flags: int = 0, address: Any = None) -> Any:
            if not flags and address is None and self.family == socket.AF_UNIX:
                flags = seccomp.WITHOUT_ADDRESS
            return original(self, buffers, ancillary, flags, address)

        return sendmsg


def _repeat_cancelled_connects() -> None:
    """Repeat a connect that a signal cancelled before the supervisor took it up. Python would report success."""

    @wrap(socket.socket, "connect")
    def _(original: Any) -> Any:
        def connect(self: Any, address: Any) -> None:
            original(self, address)
            while _is_unconnected(self):
                original(self, address)

        return connect


def _is_unconnected(connection: socket.socket) -> bool:
    if connection.type != socket.SOCK_STREAM:
        return False
    with contextlib.suppress(OSError):
        if connection.family != socket.AF_UNIX and connection.getsockname()[1]:  # it was connected, and reset since
            return False
    try:
        connection.getpeername()
    except OSError as error:
        return error.errno == errno.ENOTCONN
    return False
