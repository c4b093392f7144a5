"""Write and install seccomp filters, which are small programs in classic BPF."""

import ctypes
import os
import struct

Instruction = tuple[int, int, int, int]  # operation, jump if true, jump if false, operand

CALL, ARCHITECTURE = 0, 4  # where a filter finds them
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
FAIL = 0x00050000  # with the error's number added. Without one, the call succeeds and does nothing
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_PR_SET_NO_NEW_PRIVS, _SET_FILTER = 38, 1
_KEEP_SPECULATION = 4  # older kernels would otherwise slow a filtered process down


def architecture() -> int:
    return _ARCHITECTURES[os.uname().machine]


def argument(index: int, *, high: bool = False) -> int:
    """Where a filter finds the low or high half of a call's argument."""
    return 16 + 8 * index + 4 * high


def load(place: int) -> Instruction:
    return _LOAD, 0, 0, place


def returning(action: int) -> Instruction:
    return _RETURN, 0, 0, action


def if_equal(value: int, *then: Instruction) -> list[Instruction]:
    return [(_JUMP_IF_EQUAL, 0, len(then), value), *then]


def unless_equal(value: int, *then: Instruction) -> list[Instruction]:
    return [(_JUMP_IF_EQUAL, len(then), 0, value), *then]


def if_at_least(value: int, *then: Instruction) -> list[Instruction]:
    return [(_JUMP_IF_AT_LEAST, 0, len(then), value), *then]


def install(program: list[Instruction], flags: int = 0) -> int:
    """Returns what the kernel does: a descriptor, if the flags ask for one."""
    libc = ctypes.CDLL(None, use_errno=True)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *instruction) for instruction in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    result = int(libc.syscall(_SECCOMP[os.uname().machine], _SET_FILTER, flags | _KEEP_SPECULATION, described))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return result
