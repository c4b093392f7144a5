"""Have the kernel stop the changes that interception cannot see: Landlock for content, seccomp for attributes."""

import ctypes
import os
import struct
import sys

from paceline.sandbox import bpf

_OLDEST_USABLE_VERSION = 2  # Linux 5.19. Version 1 forbids moving a file between folders.
VERSION_WITH_TRUNCATE = 3  # Linux 6.2, from which truncating a file by name is covered

# System calls and their arguments, from linux/landlock.h.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_QUERY_VERSION = 1
_RULE_PATH_BENEATH = 1

# Access rights.
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4  # nine rights, for all kinds of file
_REFER = 1 << 13
_TRUNCATE = 1 << 14

# By architecture, the system calls that change the mode, owner, times or extended attributes of a file by its name.
# utimensat is listed apart, since it takes either a name or a descriptor.
_UTIMENSAT = {"x86_64": 280, "aarch64": 88}
_ATTRIBUTE_CALLS = {
    "x86_64": (90, 92, 94, 132, 188, 189, 197, 198, 235, 260, 261, 268, 452, 463, 466),
    "aarch64": (5, 6, 14, 15, 53, 54, 452, 463, 466),
}


def version() -> int:
    """Return the kernel's Landlock version, or 0 if it has no usable one."""
    if sys.platform != "linux":
        return 0
    offered = int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _QUERY_VERSION))
    return offered if offered >= _OLDEST_USABLE_VERSION else 0


def confine(writable: list[str], *, shared_memory: bool) -> None:
    """Forbid this process and its descendants to write outside the `writable` folders.

    Landlock cannot tell torch's files in /dev/shm from the user's, so `shared_memory` allows all of them or none.
    """
    offered = version()
    if not offered:
        return
    file_rights = _WRITE_FILE
    if offered >= VERSION_WITH_TRUNCATE:
        file_rights |= _TRUNCATE
    folder_rights = file_rights | _REMOVE_AND_MAKE | _REFER

    libc = ctypes.CDLL(None)
    handled_rights = struct.pack("=Q", folder_rights)
    ruleset = libc.syscall(_CREATE_RULESET, handled_rights, ctypes.c_size_t(len(handled_rights)), 0)
    for path in (*_system_paths(shared_memory=shared_memory), *writable):
        if os.path.exists(path) and not os.path.islink(path):
            descriptor = os.open(path, os.O_PATH)
            rights = folder_rights if os.path.isdir(path) else file_rights
            libc.syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    if libc.prctl(bpf.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.syscall(_RESTRICT_SELF, ruleset, 0):
        raise OSError("Landlock is offered, but could not be applied")
    os.close(ruleset)


def _system_paths(*, shared_memory: bool) -> list[str]:
    """Devices and the kernel's own files, which any training writes to."""
    if shared_memory:
        return ["/proc", "/sys", "/dev"]
    devices = [f"/dev/{name}" for name in os.listdir("/dev") if name != "shm"]
    return ["/proc", "/sys", *devices]


def can_freeze_attributes() -> bool:
    return bool(version()) and os.uname().machine in _ATTRIBUTE_CALLS


def freeze_attributes() -> None:
    """Make chmod, chown and touch by name succeed without any effect, since Landlock lets them through.

    Python's own such calls still work: interception makes them by descriptor, on the run's copy of the file.
    """
    if not can_freeze_attributes():
        return
    machine = os.uname().machine
    allow = bpf.returning(bpf.ALLOW)
    ignore = bpf.returning(bpf.FAIL)
    program = [bpf.load(bpf.ARCHITECTURE), *bpf.unless_equal(bpf.architecture(), allow), bpf.load(bpf.CALL)]
    for number in _ATTRIBUTE_CALLS[machine]:
        program += bpf.if_equal(number, ignore)
    program += bpf.unless_equal(_UTIMENSAT[machine], allow)
    # utimensat works on a descriptor if its second argument is null.
    for high in (False, True):
        program += [bpf.load(bpf.argument(1, high=high)), *bpf.unless_equal(0, ignore)]
    bpf.install([*program, allow])
