"""The kernel's part: a filter that holds each socket call until a supervisor answers it (Linux 5.5)."""

import contextlib
import ctypes
import errno
import functools
import os
import select
import socket
import struct
import sys
from dataclasses import dataclass

from paceline.sandbox import bpf

CONNECT, SENDTO, SENDMSG, SENDMMSG, BIND, LISTEN = CALLS = "connect", "sendto", "sendmsg", "sendmmsg", "bind", "listen"
_NUMBERS = {"x86_64": (42, 44, 46, 307, 49, 50), "aarch64": (203, 206, 211, 269, 200, 201)}
_TGKILL = {"x86_64": 234, "aarch64": 131}
_IO_URING_SETUP, _FIRST_X32_CALL = 425, 0x40000000
# A filter cannot see whether a sendmsg names an address. These flags, which mean nothing on a Unix socket, say
# that it does not.
WITHOUT_ADDRESS = 0x4 | 0x800  # MSG_DONTROUTE, MSG_CONFIRM
_TO_OWN_SOCKET = 0x7061636C  # in the high half of connect's descriptor, which the kernel ignores

_NEW_LISTENER, _IGNORE_SIGNALS_ONCE_RECEIVED = 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_WAKE_ON_THE_CALLERS_CORE = _CONTINUE = 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")


def is_supported() -> bool:
    return sys.platform == "linux" and os.uname().machine in _NUMBERS


def _program() -> list[bpf.Instruction]:
    numbers = dict(zip(CALLS, _NUMBERS[os.uname().machine], strict=True))
    absent, allow, ask = bpf.returning(bpf.FAIL | errno.ENOSYS), bpf.returning(bpf.ALLOW), bpf.returning(bpf.NOTIFY)
    # 32-bit calls and io_uring would pass by the filter. Libraries do without io_uring where it is absent.
    program = [bpf.load(bpf.ARCHITECTURE), *bpf.unless_equal(bpf.architecture(), absent), bpf.load(bpf.CALL)]
    program += bpf.if_at_least(_FIRST_X32_CALL, absent) + bpf.if_equal(_IO_URING_SETUP, absent)
    descriptor = bpf.load(bpf.argument(0, high=True))
    program += bpf.if_equal(numbers[CONNECT], descriptor, *bpf.if_equal(_TO_OWN_SOCKET, allow), ask)
    for call in (SENDMMSG, BIND, LISTEN):
        program += bpf.if_equal(numbers[call], ask)
    # send() is sendto() with an address of no length.
    program += bpf.if_equal(numbers[SENDTO], bpf.load(bpf.argument(5)), *bpf.if_equal(0, allow), ask)
    program += bpf.if_equal(numbers[SENDMSG], bpf.load(bpf.argument(2)), *bpf.if_equal(WITHOUT_ADDRESS, allow), ask)
    return [*program, allow]


def install(to_supervisor: socket.socket) -> None:
    """Filter this process and all that it starts, and send the supervisor its end."""
    try:
        listener = bpf.install(_program(), _NEW_LISTENER | _IGNORE_SIGNALS_ONCE_RECEIVED)
    except OSError:  # before Linux 5.19
        listener = bpf.install(_program(), _NEW_LISTENER)
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
    to_supervisor.sendmsg([b"L"], [rights], WITHOUT_ADDRESS)
    os.close(listener)


def connect_unsupervised(connection: socket.socket, path: str) -> bool:
    """To a Unix socket that is known to be the trial's own. Returns whether that worked."""
    sockaddr = struct.pack("=H", socket.AF_UNIX) + os.fsencode(path)
    descriptor = ctypes.c_ulong(_TO_OWN_SOCKET << 32 | connection.fileno())
    return bool(_libc().syscall(_NUMBERS[os.uname().machine][0], descriptor, sockaddr, len(sockaddr)) == 0)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def signal_thread(pid: int, thread: int, number: int) -> None:
    _libc().syscall(_TGKILL[os.uname().machine], pid, thread, number)


@dataclass(frozen=True)
class Call:
    """A socket call that is waiting for its answer."""

    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @property
    def descriptor(self) -> int:
        return self.arguments[0] & 0xFFFFFFFF

    def sockaddrs(self) -> list[bytes]:
        """Raises OSError if the caller's memory may not be read."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            places = self._places(memory)
            return [os.pread(memory, min(size & 0xFFFFFFFF, 128), pointer) for pointer, size in places if pointer]
        finally:
            os.close(memory)

    def _places(self, memory: int) -> list[tuple[int, ...]]:
        if self.name in (CONNECT, BIND):
            return [self.arguments[1:3]]
        if self.name == SENDTO:
            return [self.arguments[4:6]]
        # A message begins with its address and that one's length. Those of sendmmsg lie 64 bytes apart.
        count = min(self.arguments[2] & 0xFFFFFFFF, 1024) if self.name == SENDMMSG else 1
        return [struct.unpack("=QI", os.pread(memory, 12, self.arguments[1] + 64 * index)) for index in range(count)]


class Listener:
    """The supervisor's end of the filter. Once it is closed, every filtered call fails."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._ioctl = descriptor, _libc().ioctl
        self._names = dict(zip(_NUMBERS[os.uname().machine], CALLS, strict=True))
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._ioctl(descriptor, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_WAKE_ON_THE_CALLERS_CORE))  # Linux 6.6

    def fileno(self) -> int:
        return self._descriptor

    def receive(self, seconds: float) -> Call | None:
        """Raises EOFError once no filtered process is left."""
        for _, events in self._poll.poll(1000 * seconds):
            if not events & select.POLLIN:
                raise EOFError
            buffer = ctypes.create_string_buffer(_NOTIFICATION.size)
            if self._ioctl(self._descriptor, ctypes.c_ulong(_RECEIVE), buffer) == 0:
                id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer.raw)
                return Call(id, thread, self._names[number], tuple(arguments))
        return None

    def answer(self, call: Call, error: int) -> None:
        """With no error the kernel carries the call out. A caller that has died meanwhile needs no answer."""
        response = _RESPONSE.pack(call.id, 0, -error, 0 if error else _CONTINUE)
        self._ioctl(self._descriptor, ctypes.c_ulong(_SEND), response)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._descriptor)
