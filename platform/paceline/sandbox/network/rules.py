"""Which socket calls of a trial go on, and which are blocked."""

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
from paceline.sandbox.network.notes import Notes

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
    error: int = 0  # what the call fails with; 0 lets it go on
    blocked: Address | None = None  # None if it would have failed anyway


_GO_ON = Decision()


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
        self, allowed: Sequence[str], peers: Sequence[Peer], notes: Notes, environment: Mapping[str, str]
    ) -> None:
        self._allowed, self._peers, self._notes = AllowList(allowed), peers, notes
        self._servers, self._name_servers = LocalServers(), _name_servers()
        self._system_sockets: tuple[str, ...] = _SYSTEM_SOCKETS
        if pipes := environment.get("CUDA_MPS_PIPE_DIRECTORY"):
            self._system_sockets += tuple(os.path.join(os.path.realpath(pipes), name) for name in ("control", "server"))

    def decide(self, call: seccomp.Call) -> Decision:
        if call.name in (seccomp.BIND, seccomp.LISTEN):
            with contextlib.suppress(OSError, OverflowError):
                self._claim(call)
            return _GO_ON
        try:
            for address in filter(None, map(addresses.decode, call.sockaddrs())):
                if (decision := self._decide_on(call, address)).error:
                    return decision
        except (FileNotFoundError, ProcessLookupError):  # the descriptor is closed, or the caller has died
            return Decision(errno.EBADF)
        except (OSError, OverflowError, struct.error):
            return Decision(errno.EACCES, Unknown("an address that could not be read"))
        return _GO_ON

    def _claim(self, call: seccomp.Call) -> None:
        sockaddrs = call.sockaddrs() if call.name == seccomp.BIND else []
        address, path = next(map(addresses.decode, sockaddrs), None), None
        if isinstance(address, Unix) and not address.is_abstract:
            path = local.real_path(call.thread, address.name)
        self._servers.claim(call.thread, call.descriptor, path)

    def _decide_on(self, call: seccomp.Call, address: Address) -> Decision:
        if isinstance(address, Unix):
            return self._on_socket(call, address)
        if isinstance(address, Internet):
            return self._on_port(call, address)
        return Decision(errno.EACCES, address)

    def _on_socket(self, call: seccomp.Call, typed: Unix) -> Decision:
        if self._servers.is_confirmed(typed):
            return _GO_ON
        real = typed if typed.is_abstract else Unix(local.real_path(call.thread, typed.name))
        if real.name.startswith(self._system_sockets) or self._allowed.covers_socket(real):
            return _GO_ON
        owner = self._servers.owner_of_socket(call.thread, typed, real)
        if owner == Owner.NOBODY:
            exists = real.is_abstract or os.path.exists(f"/proc/{call.thread}/root{real.name}")
            return Decision(errno.ECONNREFUSED if exists else errno.ENOENT)
        return _GO_ON if owner == Owner.TRIAL else Decision(errno.ECONNREFUSED, real)

    def _on_port(self, call: seccomp.Call, address: Internet) -> Decision:
        is_udp = os.getxattr(f"/proc/{call.thread}/fd/{call.descriptor}", "system.sockprotoname").startswith(b"UDP")
        if is_udp:
            self._servers.claim(call.thread, call.descriptor)  # so that the trial's own server may reply to it
            # The resolver, too, looks up the route to each address that it finds.
            is_lookup = address.port in _ROUTE_LOOKUP_PORTS or self._notes.is_resolving(call.thread)
            if call.name == seccomp.CONNECT and is_lookup:
                return _GO_ON
        if address.port == _DNS_PORT and address.ip in self._name_servers:
            return _GO_ON
        if any(peer.is_rank_at(str(address.ip), address.port) for peer in self._peers):
            return _GO_ON
        owner = Owner.OTHER
        if local.is_local(address.ip):
            owner = self._servers.owner_of_port(call.thread, address, "udp" if is_udp else "tcp")
        if owner == Owner.TRIAL or self._allowed.covers(address, self._notes.names_of(address.ip)):
            return _GO_ON
        if owner == Owner.NOBODY:  # not passed on, since a firewall's rule can forward a port that nobody has
            return _GO_ON if is_udp else Decision(errno.ECONNREFUSED)
        return Decision(errno.ECONNREFUSED, address)
