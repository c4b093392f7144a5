"""Who listens at an address of this machine: the trial itself, another program, or nobody."""

import contextlib
import enum
import os
import socket
import struct
from collections.abc import Iterator

from paceline.sandbox.network.addresses import Internet, IpAddress, Unix, parse_ip

_LISTENING = "0A"  # a TCP socket's state in /proc/net
_MOST_LINKS = 40


class Owner(enum.Enum):
    TRIAL = enum.auto()
    OTHER = enum.auto()
    NOBODY = enum.auto()


def is_local(ip: IpAddress) -> bool:
    if ip.is_loopback or ip.is_unspecified:
        return True
    # The route to one's own address starts at that address. Connecting a UDP socket sends nothing.
    with contextlib.suppress(OSError):
        family = socket.AF_INET6 if ":" in str(ip) else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as router:
            router.connect((str(ip), 9))
            return parse_ip(router.getsockname()[0]) == ip
    return False


def real_path(thread: int, path: str) -> str:
    """`os.path.realpath` as that thread would find it, in its own view of the file system."""
    root = f"/proc/{thread}/root"
    if not os.path.isabs(path):
        cwd = os.readlink(f"/proc/{thread}/cwd").removeprefix(os.readlink(root).rstrip("/"))
        path = f"{cwd}/{path}"
    resolved, remaining, links = "/", path.split("/"), 0
    while remaining:
        parent, resolved = resolved, os.path.normpath(os.path.join(resolved, remaining.pop(0)))
        if links < _MOST_LINKS and os.path.islink(root + resolved):
            target, links = os.readlink(root + resolved), links + 1
            resolved, remaining = "/" if os.path.isabs(target) else parent, target.split("/") + remaining
    return resolved


def _rows(thread: int, table: str) -> Iterator[list[str]]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{thread}/net/{table}", errors="surrogateescape") as file:
        next(file)
        yield from (line.rstrip("\n").split(None, 7 if table == "unix" else -1) for line in file)


def _internet_listeners(thread: int, address: Internet, protocol: str) -> set[int]:
    inodes = set()
    for row in (*_rows(thread, protocol), *_rows(thread, protocol + "6")):
        words, port = row[1].split(":")
        if int(port, 16) == address.port and (protocol == "udp" or row[3] == _LISTENING):
            ip = parse_ip(b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8)))
            if ip == address.ip or ip.is_unspecified or address.ip.is_unspecified:
                inodes.add(int(row[9]))
    return inodes


class LocalServers:
    """Tells the trial's sockets from others' by their inodes, which it notes as the trial binds them."""

    def __init__(self) -> None:
        self._holders: dict[int, str] = {}  # by inode: the descriptor in /proc through which it was bound
        self._paths: dict[str, set[int]] = {}
        self._confirmed: dict[object, int] = {}  # reading the kernel's tables takes milliseconds

    def claim(self, thread: int, descriptor: int, path: str | None = None) -> None:
        """The call may yet fail, as it does if another program has the address. So the kernel is asked later."""
        holder = f"/proc/{thread}/fd/{descriptor}"
        inode = os.stat(holder).st_ino
        self._holders[inode] = holder
        if path is not None:
            self._paths.setdefault(path, set()).add(inode)

    def is_confirmed(self, key: object) -> bool:
        """Whether the trial's server that was found under this key is still there."""
        with contextlib.suppress(KeyError, OSError):
            inode = self._confirmed[key]
            return os.stat(self._holders[inode]).st_ino == inode
        return False

    def _owner(self, key: object, inodes: set[int]) -> Owner:
        if not inodes:
            return Owner.NOBODY
        if not inodes <= self._holders.keys():
            return Owner.OTHER
        self._confirmed[key] = min(inodes)
        return Owner.TRIAL

    def owner_of_port(self, thread: int, address: Internet, protocol: str) -> Owner:
        if self.is_confirmed((address, protocol)):
            return Owner.TRIAL
        return self._owner((address, protocol), _internet_listeners(thread, address, protocol))

    def owner_of_socket(self, thread: int, typed: Unix, real: Unix) -> Owner:
        """`typed` is the name as the trial gave it, under which it is confirmed if that is the same for all."""
        named = {int(row[6]): row[7] for row in _rows(thread, "unix") if len(row) > 7 and row[6] != "0"}
        if real.is_abstract:
            # Accepted connections have their server's name too.
            inodes = {inode for inode, name in named.items() if name == real.name}
            return self._owner(typed, (inodes & self._holders.keys()) or inodes)
        if own := self._paths.get(real.name, set()) & named.keys():
            return self._owner(typed if os.path.isabs(typed.name) else real, own)
        is_stale = real.name in self._paths and not os.path.exists(real.name)
        return Owner.OTHER if os.path.exists(f"/proc/{thread}/root{real.name}") and not is_stale else Owner.NOBODY
