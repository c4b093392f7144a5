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

CONNECT = "connect"
SENDTO = "sendto"
SENDMSG = "sendmsg"
SENDMMSG = "sendmmsg"
BIND = "bind"
LISTEN = "listen"
_NUMBERS = {
    "x86_64": {CONNECT: 42, SENDTO: 44, SENDMSG: 46, SENDMMSG: 307, BIND: 49, LISTEN: 50},
    "aarch64": {CONNECT: 203, SENDTO: 206, SENDMSG: 211, SENDMMSG: 269, BIND: 200, LISTEN: 201},
}
_TGKILL = {"x86_64": 234, "aarch64": 131}
_IO_URING_SETUP = 425
_FIRST_X32_CALL = 0x40000000
# A filter cannot see whether a sendmsg names an address. These flags, which mean nothing on a Unix socket, say
# that it does not.
WITHOUT_ADDRESS = 0x4 | 0x800  # MSG_DONTROUTE, MSG_CONFIRM
_TO_OWN_SOCKET = 0x7061636C  # in the high half of connect's descriptor, which the kernel ignores

# Flags of the filter.
_NEW_LISTENER = 8
_IGNORE_SIGNALS_ONCE_RECEIVED = 32
# The listener's ioctls, their flags, and the structures that they take.
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_SET_FLAGS = 0x40082104
_WAKE_ON_THE_CALLERS_CORE = 1
_CONTINUE = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")

_LOW_32_BITS = 0xFFFFFFFF  # all that the kernel reads of an `int` argument
_MAX_SOCKADDR_BYTES = 128
_MESSAGE_ADDRESS = struct.Struct("=QI")  # the start of a message: the pointer to its address, and that one's length
_MESSAGE_STRIDE_BYTES = 64  # in sendmmsg's array
_MAX_MESSAGES = 1024  # that the kernel sends in one sendmmsg


def is_supported() -> bool:
    return sys.platform == "linux" and os.uname().machine in _NUMBERS


def _program() -> list[bpf.Instruction]:
    numbers = _NUMBERS[os.uname().machine]
    absent = bpf.returning(bpf.FAIL | errno.ENOSYS)
    allow = bpf.returning(bpf.ALLOW)
    ask = bpf.returning(bpf.NOTIFY)
    # 32-bit calls and io_uring would pass by the filter. Libraries do without io_uring where it is absent.
    program = [bpf.load(bpf.ARCHITECTURE), *bpf.unless_equal(bpf.architecture(), absent), bpf.load(bpf.CALL)]
    program += bpf.if_at_least(_FIRST_X32_CALL, absent) + bpf.if_equal(_IO_URING_SETUP, absent)
    load_marker = bpf.load(bpf.argument(0, high=True))
    program += bpf.if_equal(numbers[CONNECT], load_marker, *bpf.if_equal(_TO_OWN_SOCKET, allow), ask)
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
    """Connect to a Unix socket that is known to be the trial's own. Return whether that worked."""
    sockaddr = struct.pack("=H", socket.AF_UNIX) + os.fsencode(path)
    descriptor = ctypes.c_ulong(_TO_OWN_SOCKET << 32 | connection.fileno())
    return bool(_libc().syscall(_NUMBERS[os.uname().machine][CONNECT], descriptor, sockaddr, len(sockaddr)) == 0)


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
        return self.arguments[0] & _LOW_32_BITS

    def sockaddrs(self) -> list[bytes]:
        """Read the call's addresses from the caller's memory. Raises OSError if that is not permitted."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return [
                os.pread(memory, min(length & _LOW_32_BITS, _MAX_SOCKADDR_BYTES), pointer)
                for pointer, length in self._pointers_and_lengths(memory)
                if pointer
            ]
        finally:
            os.close(memory)

    def _pointers_and_lengths(self, memory: int) -> list[tuple[int, ...]]:
        if self.name in (CONNECT, BIND):
            return [self.arguments[1:3]]
        if self.name == SENDTO:
            return [self.arguments[4:6]]
        count = min(self.arguments[2] & _LOW_32_BITS, _MAX_MESSAGES) if self.name == SENDMMSG else 1
        messages = [self.arguments[1] + _MESSAGE_STRIDE_BYTES * index for index in range(count)]
        return [_MESSAGE_ADDRESS.unpack(os.pread(memory, _MESSAGE_ADDRESS.size, message)) for message in messages]


class Listener:
    """The supervisor's end of the filter. Once it is closed, every filtered call fails."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._ioctl = _libc().ioctl
        self._names = {number: name for name, number in _NUMBERS[os.uname().machine].items()}
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._ioctl(descriptor, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_WAKE_ON_THE_CALLERS_CORE))  # Linux 6.6

    def fileno(self) -> int:
        return self._descriptor

    def receive(self, seconds: float) -> Call | None:
        """Return the next call, if one comes in this time. Raises EOFError once no filtered process is left."""
        for _, events in self._poll.poll(1000 * seconds):
            if not events & select.POLLIN:
                raise EOFError
            buffer = ctypes.create_string_buffer(_NOTIFICATION.size)
            if self._ioctl(self._descriptor, ctypes.c_ulong(_RECEIVE), buffer) == 0:
                call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer.raw)
                return Call(call_id, thread, self._names[number], tuple(arguments))
        return None

    def answer(self, call: Call, error: int) -> None:
        """Fail the call with an errno, or let it go ahead with 0. A caller that has died meanwhile needs no answer."""
        response = _RESPONSE.pack(call.id, 0, -error, 0 if error else _CONTINUE)
        self._ioctl(self._descriptor, ctypes.c_ulong(_SEND), response)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._descriptor)
