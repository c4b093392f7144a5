"""Have the kernel refuse the writes that interception cannot see (Linux 5.13 and later)."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
# Devices, shared memory and the kernel's own files are written in the course of any training.
_ALWAYS = ("/dev", "/proc", "/sys")


def version() -> int:
    """0 where it is not offered. Version 1 would forbid moving a file between folders."""
    if sys.platform != "linux":
        return 0
    found = int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))
    return found if found >= 2 else 0


def confine(writable: list[str]) -> None:
    if not (offered := version()):
        return
    libc = ctypes.CDLL(None)
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | (_TRUNCATE if offered >= 3 else 0)
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack("=Q", rights), ctypes.c_size_t(8), 0)
    for path in filter(os.path.isdir, (*_ALWAYS, *writable)):
        folder = os.open(path, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, folder), 0)
        os.close(folder)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.syscall(_RESTRICT_SELF, ruleset, 0):
        raise OSError("Landlock is offered, but could not be applied")
    os.close(ruleset)
