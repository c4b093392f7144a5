"""Where a socket call goes, decoded from the C structure that the caller has passed."""

import ipaddress
import os
import socket
import struct
from dataclasses import dataclass

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
_AF_NETLINK = 16


@dataclass(frozen=True)
class Internet:
    """A TCP or UDP endpoint."""

    ip: IpAddress
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if isinstance(self.ip, ipaddress.IPv6Address) else f"{self.ip}:{self.port}"


@dataclass(frozen=True)
class Unix:
    """A Unix socket. The name of an abstract one starts with @, as /proc and `ss` show it."""

    name: str

    @property
    def is_abstract(self) -> bool:
        return self.name.startswith("@")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Unknown:
    """An address of another family, or one that could not be read."""

    description: str

    def __str__(self) -> str:
        return self.description


Address = Internet | Unix | Unknown


def parse_ip(value: str | bytes) -> IpAddress:
    """An IPv4 address that is written as IPv6 (::ffff:a.b.c.d) is the same host."""
    ip = ipaddress.ip_address(value.partition("%")[0] if isinstance(value, str) else value)
    if isinstance(ip, ipaddress.IPv6Address) and ip.ipv4_mapped:
        return ip.ipv4_mapped
    return ip


def decode(sockaddr: bytes) -> Address | None:
    """Decode a C address. Return None if it leads to no other program: it is empty, disconnects, or is netlink."""
    try:
        (family,) = struct.unpack_from("=H", sockaddr)
        if family == socket.AF_INET:
            port, ip = struct.unpack_from("!2xH4s", sockaddr)
            return Internet(parse_ip(ip), port)
        if family == socket.AF_INET6:
            port, ip = struct.unpack_from("!2xH4x16s", sockaddr)
            return Internet(parse_ip(ip), port)
    except struct.error:  # the kernel will refuse it as too short
        return None
    if family == socket.AF_UNIX:
        name = sockaddr[2:]
        name = name.replace(b"\0", b"@") if name.startswith(b"\0") else name.partition(b"\0")[0]
        return Unix(os.fsdecode(name)) if name else None
    if family in (socket.AF_UNSPEC, _AF_NETLINK):
        return None
    return Unknown(f"a socket of address family {family}")
