"""Linux's calls for mounts and namespaces, which Python's `os` module lacks."""

import ctypes
import os
import re

# Flags of mount(2).
READ_ONLY = 1
REMOUNT = 32
BIND = 4096
RECURSIVE = 16384
PRIVATE = 1 << 18

_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_PR_SET_PDEATHSIG = 1
_PR_GET_PDEATHSIG = 2
_CAPABILITY_VERSION_3 = 0x20080522


def _call(name: str, *arguments: object) -> None:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    if function(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def _c_string(text: str | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def mount(source: str | None, target: str, file_system: str | None, flags: int, options: str | None = None) -> None:
    _call(
        "mount", _c_string(source), _c_string(target), _c_string(file_system), ctypes.c_ulong(flags), _c_string(options)
    )


def mount_points() -> list[str]:
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        escaped_points = {line.split(" ")[4] for line in file}
    return sorted(map(_unescape, escaped_points))


def _unescape(path: str) -> str:
    """The kernel writes spaces and the like as octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def unshare_mounts() -> bool:
    """Give this process a mount namespace of its own. Return whether that took a user namespace."""
    try:
        _call("unshare", _CLONE_NEWNS)
    except OSError:
        _unshare_user_and_mounts()
        return True
    return False


def _unshare_user_and_mounts() -> None:
    user, group = os.getuid(), os.getgid()
    parent_death_signal = ctypes.c_int()  # a change of credentials clears it
    _call("prctl", _PR_GET_PDEATHSIG, ctypes.byref(parent_death_signal))
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _call("prctl", _PR_SET_PDEATHSIG, parent_death_signal.value)


def drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    empty_sets = (ctypes.c_uint32 * 6)()
    _call("capset", header, empty_sets)
