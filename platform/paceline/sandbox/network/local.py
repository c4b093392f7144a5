"""Find out who listens at an address of this machine: the trial itself, another program, or nobody."""

import contextlib
import enum
import os
import socket
import struct
from collections.abc import Iterator

from paceline.sandbox.network.addresses import Internet, IpAddress, Unix, parse_ip
from paceline.sandbox.paths import MAX_SYMLINKS

_LISTENING = "0A"  # a TCP socket's state in /proc/net
# Columns of /proc/net/tcp and /proc/net/udp.
_LOCAL_ADDRESS, _STATE, _INODE = 1, 3, 9
# Columns of /proc/net/unix.
_UNIX_INODE, _UNIX_NAME = 6, 7
_DISCARD_PORT = 9


class Owner(enum.Enum):
    """Whose server has an address."""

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
            router.connect((str(ip), _DISCARD_PORT))
            return parse_ip(router.getsockname()[0]) == ip
    return False


def real_path(thread: int, path: str) -> str:
    """`os.path.realpath` as that thread would find it, in its own view of the file system."""
    root = f"/proc/{thread}/root"
    if not os.path.isabs(path):
        cwd = os.readlink(f"/proc/{thread}/cwd").removeprefix(os.readlink(root).rstrip("/"))
        path = f"{cwd}/{path}"
    resolved = "/"
    remaining = path.split("/")
    links_followed = 0
    while remaining:
        parent = resolved
        resolved = os.path.normpath(os.path.join(parent, remaining.pop(0)))
        if links_followed < MAX_SYMLINKS and os.path.islink(root + resolved):
            links_followed += 1
            target = os.readlink(root + resolved)
            resolved = "/" if os.path.isabs(target) else parent
            remaining = target.split("/") + remaining
    return resolved


def _table_lines(thread: int, table: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{thread}/net/{table}", errors="surrogateescape") as file:
        next(file)  # the heading
        for line in file:
            yield line.rstrip("\n")


def _parse_table_ip(text: str) -> IpAddress:
    """The kernel writes an address as 32-bit words in hexadecimal, each in the machine's byte order."""
    words = [int(text[start : start + 8], 16) for start in range(0, len(text), 8)]
    return parse_ip(b"".join(struct.pack("=I", word) for word in words))


def _internet_listeners(thread: int, address: Internet, protocol: str) -> set[int]:
    """Return the inodes of the sockets that would receive what is sent to this address."""
    inodes = set()
    for line in (*_table_lines(thread, protocol), *_table_lines(thread, protocol + "6")):
        row = line.split()
        ip_text, port_text = row[_LOCAL_ADDRESS].split(":")
        is_listening = protocol == "udp" or row[_STATE] == _LISTENING
        if is_listening and int(port_text, 16) == address.port:
            ip = _parse_table_ip(ip_text)
            if ip == address.ip or ip.is_unspecified or address.ip.is_unspecified:
                inodes.add(int(row[_INODE]))
    return inodes


def _unix_socket_names(thread: int) -> dict[int, str]:
    """Return the names of Unix sockets by inode."""
    names = {}
    for line in _table_lines(thread, "unix"):
        row = line.split(None, _UNIX_NAME)
        if len(row) > _UNIX_NAME and row[_UNIX_INODE] != "0":
            names[int(row[_UNIX_INODE])] = row[_UNIX_NAME]
    return names


class LocalServers:
    """Tells the trial's sockets from others' by their inodes, which it notes as the trial binds them."""

    def __init__(self) -> None:
        self._holders: dict[int, str] = {}  # by inode: the descriptor in /proc through which it was bound
        self._paths: dict[str, set[int]] = {}
        self._confirmed: dict[
            object, int
        ] = {}  # a cache of inodes, since reading the kernel's tables takes milliseconds

    def claim(self, thread: int, descriptor: int, path: str | None = None) -> None:
        """Record a socket as the trial's.

        Its bind may yet fail, as it does if another program has the address. So the kernel's tables are asked later.
        """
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

    def owner_of_socket(self, thread: int, given: Unix, real: Unix) -> Owner:
        """`given` is the name as the trial gave it, under which it is confirmed if that is the same for all."""
        named = _unix_socket_names(thread)
        if real.is_abstract:
            # Accepted connections have their server's name too.
            inodes = {inode for inode, name in named.items() if name == real.name}
            own_inodes = inodes & self._holders.keys()
            return self._owner(given, own_inodes or inodes)
        if own := self._paths.get(real.name, set()) & named.keys():
            return self._owner(given if os.path.isabs(given.name) else real, own)
        is_stale = real.name in self._paths and not os.path.exists(real.name)
        if os.path.exists(f"/proc/{thread}/root{real.name}") and not is_stale:
            return Owner.OTHER
        return Owner.NOBODY
