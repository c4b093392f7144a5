"""Assemble and install seccomp filters, which are small programs in classic BPF."""

import ctypes
import os
import struct

Instruction = tuple[int, int, int, int]  # operation, jump if true, jump if false, operand

# Offsets into `struct seccomp_data`, which describes the system call to the filter.
CALL = 0
ARCHITECTURE = 4
_FIRST_ARGUMENT = 16
_ARGUMENT_BYTES = 8

# What a filter can return.
ALLOW = 0x7FFF0000
NOTIFY = 0x7FC00000
FAIL = 0x00050000  # add an errno to it. Without one, the call succeeds and does nothing.

# Operations.
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_SECCOMP_CALL = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
_ALLOW_SPECULATION = 4  # without this flag, older kernels slow a filtered process down
PR_SET_NO_NEW_PRIVS = 38


def architecture() -> int:
    """Return the value that a filter finds at ARCHITECTURE for this machine's native calls."""
    return _ARCHITECTURES[os.uname().machine]


def argument(index: int, *, high: bool = False) -> int:
    """Return the offset of the low or high 32 bits of a call's argument."""
    offset = _FIRST_ARGUMENT + _ARGUMENT_BYTES * index
    return offset + _ARGUMENT_BYTES // 2 if high else offset


def load(offset: int) -> Instruction:
    return _LOAD, 0, 0, offset


def returning(action: int) -> Instruction:
    return _RETURN, 0, 0, action


def if_equal(value: int, *then: Instruction) -> list[Instruction]:
    return [(_JUMP_IF_EQUAL, 0, len(then), value), *then]


def unless_equal(value: int, *then: Instruction) -> list[Instruction]:
    return [(_JUMP_IF_EQUAL, len(then), 0, value), *then]


def if_at_least(value: int, *then: Instruction) -> list[Instruction]:
    return [(_JUMP_IF_AT_LEAST, 0, len(then), value), *then]


def install(program: list[Instruction], flags: int = 0) -> int:
    """Filter this process and its descendants. Return the listener's descriptor, if the flags ask for one."""
    libc = ctypes.CDLL(None, use_errno=True)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *instruction) for instruction in program))
    sock_fprog = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    seccomp = _SECCOMP_CALL[os.uname().machine]
    result = int(libc.syscall(seccomp, _SET_MODE_FILTER, flags | _ALLOW_SPECULATION, sock_fprog))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return result
