"""Have the kernel stop the changes that interception cannot see: Landlock for content, seccomp for attributes."""

import ctypes
import os
import struct
import sys

from paceline.sandbox import bpf

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
# By machine: utimensat's number, and those of the other calls that change the mode, owner, times or extended
# attributes of a file by its name.
_CALLS = {
    "x86_64": (280, (90, 92, 94, 132, 188, 189, 197, 198, 235, 260, 261, 268, 452, 463, 466)),
    "aarch64": (88, (5, 6, 14, 15, 53, 54, 452, 463, 466)),
}


def version() -> int:
    """0 where it is of no use. Version 2 came with Linux 5.19; version 1 forbids moving a file between folders.

    Truncation by name is covered from version 3, in Linux 6.2.
    """
    if sys.platform != "linux":
        return 0
    found = int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))
    return found if found >= 2 else 0


def confine(writable: list[str], *, shared_memory: bool) -> None:
    """Landlock cannot tell torch's files in /dev/shm from the user's: it allows all of them, or none."""
    if not (offered := version()):
        return
    libc = ctypes.CDLL(None)
    on_files = _WRITE_FILE | (_TRUNCATE if offered >= 3 else 0)
    rights = on_files | _REMOVE_AND_MAKE | _REFER
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack("=Q", rights), ctypes.c_size_t(8), 0)
    # Devices and the kernel's own files are written in the course of any training.
    devices = ["/dev"] if shared_memory else [f"/dev/{name}" for name in os.listdir("/dev") if name != "shm"]
    for path in ("/proc", "/sys", *devices, *writable):
        if os.path.exists(path) and not os.path.islink(path):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights if os.path.isdir(path) else on_files, descriptor)
            libc.syscall(_ADD_RULE, ruleset, 1, rule, 0)
            os.close(descriptor)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.syscall(_RESTRICT_SELF, ruleset, 0):
        raise OSError("Landlock is offered, but could not be applied")
    os.close(ruleset)


def can_keep_attributes() -> bool:
    return bool(version()) and os.uname().machine in _CALLS


def keep_attributes() -> None:
    """Landlock lets chmod, chown and touch through. From here on they succeed and do nothing, if given a name.

    Interception makes Python's own by descriptor, on the run's copy.
    """
    if not can_keep_attributes():
        return
    set_times, others = _CALLS[os.uname().machine]
    allow, skip = bpf.returning(bpf.ALLOW), bpf.returning(bpf.FAIL)
    program = [bpf.load(bpf.ARCHITECTURE), *bpf.unless_equal(bpf.architecture(), allow), bpf.load(bpf.CALL)]
    for number in others:
        program += bpf.if_equal(number, skip)
    program += bpf.unless_equal(set_times, allow)
    # utimensat works on a descriptor if its second argument is null.
    for high in (False, True):
        program += [bpf.load(bpf.argument(1, high=high)), *bpf.unless_equal(0, skip)]
    bpf.install([*program, allow])
