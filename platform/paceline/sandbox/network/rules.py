"""Decide which socket calls of a trial are allowed, and which are blocked."""

import contextlib
import errno
import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from paceline.core.cgroups import read_text
from paceline.core.workload.launchers import Peer
from paceline.sandbox.network import addresses, local, seccomp
from paceline.sandbox.network.addresses import Address, Internet, IpAddress, Unix, Unknown
from paceline.sandbox.network.allowed import AllowList
from paceline.sandbox.network.local import LocalServers, Owner
from paceline.sandbox.network.notes import NoteReader

# They look up users and hosts, take the system's log, or belong to the GPU's driver. None keeps a user's data.
_SYSTEM_SOCKETS = (
    *("/run/nscd/", "/run/nslcd/", "/var/lib/sss/pipes/", "/run/samba/winbindd/", "/run/avahi-daemon/"),
    *("/run/systemd/resolve/", "/run/systemd/userdb/", "/run/systemd/journal/", "/dev/log"),
    *("/run/nvidia", "/var/run/nvidia", "/var/run/nscd/", "/tmp/nvidia-mps/", "@nvidia", "/run/ibacm"),
)
_DNS_PORT = 53
# A program learns its own address by connecting a UDP socket to one of these, and sends nothing.
_ROUTE_LOOKUP_PORTS = (0, 1, 9, 53, 80, 65535)


@dataclass(frozen=True)
class Decision:
    """The answer to one socket call."""

    error: int = 0  # the errno with which the call fails; 0 allows it
    blocked: Address | None = None  # the address to report; None if the call would have failed anyway


_ALLOW = Decision()


def _name_servers() -> set[IpAddress]:
    servers = {addresses.parse_ip("127.0.0.1")}  # the resolver's default
    for words in map(str.split, read_text("/etc/resolv.conf").splitlines()):
        if words[:1] == ["nameserver"]:
            with contextlib.suppress(ValueError, IndexError):
                servers.add(addresses.parse_ip(words[1]))
    return servers


class Rules:
    """A trial may reach its own servers, its job's other nodes, the system's services and what the user allows."""

    def __init__(
        self, allowed: Sequence[str], peers: Sequence[Peer], notes: NoteReader, environment: Mapping[str, str]
    ) -> None:
        self._allowed = AllowList(allowed)
        self._peers = peers
        self._notes = notes
        self._servers = LocalServers()
        self._name_servers = _name_servers()
        self._system_sockets: tuple[str, ...] = _SYSTEM_SOCKETS
        if pipes := environment.get("CUDA_MPS_PIPE_DIRECTORY"):
            self._system_sockets += tuple(os.path.join(os.path.realpath(pipes), name) for name in ("control", "server"))

    def decide(self, call: seccomp.Call) -> Decision:
        if call.name in (seccomp.BIND, seccomp.LISTEN):
            with contextlib.suppress(OSError, OverflowError):
                self._claim(call)
            return _ALLOW
        try:
            for address in filter(None, map(addresses.decode, call.sockaddrs())):
                decision = self._decide_on(call, address)
                if decision.error:
                    return decision
        except (FileNotFoundError, ProcessLookupError):  # the descriptor is closed, or the caller has died
            return Decision(errno.EBADF)
        except (OSError, OverflowError, struct.error):
            return Decision(errno.EACCES, Unknown("an address that could not be read"))
        return _ALLOW

    def _claim(self, call: seccomp.Call) -> None:
        """Record a socket that the trial binds or listens on as the trial's own."""
        path = None
        if call.name == seccomp.BIND:
            for address in map(addresses.decode, call.sockaddrs()):
                if isinstance(address, Unix) and not address.is_abstract:
                    path = local.real_path(call.thread, address.name)
        self._servers.claim(call.thread, call.descriptor, path)

    def _decide_on(self, call: seccomp.Call, address: Address) -> Decision:
        if isinstance(address, Unix):
            return self._decide_on_unix(call, address)
        if isinstance(address, Internet):
            return self._decide_on_internet(call, address)
        return Decision(errno.EACCES, address)

    def _decide_on_unix(self, call: seccomp.Call, given: Unix) -> Decision:
        if self._servers.is_confirmed(given):
            return _ALLOW
        real = given if given.is_abstract else Unix(local.real_path(call.thread, given.name))
        if real.name.startswith(self._system_sockets) or self._allowed.covers_socket(real):
            return _ALLOW
        owner = self._servers.owner_of_socket(call.thread, given, real)
        if owner == Owner.NOBODY:
            exists = real.is_abstract or os.path.exists(f"/proc/{call.thread}/root{real.name}")
            return Decision(errno.ECONNREFUSED if exists else errno.ENOENT)
        return _ALLOW if owner == Owner.TRIAL else Decision(errno.ECONNREFUSED, real)

    def _decide_on_internet(self, call: seccomp.Call, address: Internet) -> Decision:
        is_udp = os.getxattr(f"/proc/{call.thread}/fd/{call.descriptor}", "system.sockprotoname").startswith(b"UDP")
        if is_udp:
            self._servers.claim(call.thread, call.descriptor)  # so that the trial's own server may reply to it
            # The resolver, too, looks up the route to each address that it finds.
            is_lookup = address.port in _ROUTE_LOOKUP_PORTS or self._notes.is_resolving(call.thread)
            if call.name == seccomp.CONNECT and is_lookup:
                return _ALLOW
        if address.port == _DNS_PORT and address.ip in self._name_servers:
            return _ALLOW
        if any(peer.is_rank_at(str(address.ip), address.port) for peer in self._peers):
            return _ALLOW
        owner = Owner.OTHER
        if local.is_local(address.ip):
            owner = self._servers.owner_of_port(call.thread, address, "udp" if is_udp else "tcp")
        if owner == Owner.TRIAL or self._allowed.covers(address, self._notes.names_of(address.ip)):
            return _ALLOW
        if owner == Owner.NOBODY:  # not passed on, since a firewall's rule can forward a port that nobody has
            return _ALLOW if is_udp else Decision(errno.ECONNREFUSED)
        return Decision(errno.ECONNREFUSED, address)
