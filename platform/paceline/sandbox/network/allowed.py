"""What --allow-host opens: its values as users type them, and the addresses that they cover."""

import contextlib
import fnmatch
import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import urlsplit

from paceline.core.errors import UsageError
from paceline.sandbox.network.addresses import Internet, IpAddress, Unix, parse_ip

ALL = "all"
OPTION = "--allow-host"
_HOST_NAME = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*")
_HUB = "https://huggingface.co"


def parse(values: str | Iterable[str] | None) -> tuple[str, ...]:
    """Normalise each value to `all`, HOST, HOST:PORT, a network or a socket's path. A URL gives its host and port."""
    texts = [values] if isinstance(values, (str, os.PathLike)) else list(values or ())
    parts = [part.strip() for text in texts for part in str(text).split(",")]
    return tuple(dict.fromkeys(_normalized(part) for part in parts))


def _normalized(text: str) -> str:
    text = re.sub(r"^unix:(//)?", "", text)
    if text.startswith("@"):
        return text
    if text.startswith(("/", "./", "../", "~")):
        return os.path.realpath(os.path.expanduser(text))
    with contextlib.suppress(ValueError):
        network = ipaddress.ip_network(text, strict=False)
        return str(network) if "/" in text else str(network.network_address)
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"//{text}")
        host = (url.hostname or "").removesuffix(".")
        is_network_with_port = _as_network(host) and url.path[1:2].isdigit() and "://" not in text
        if (_HOST_NAME.fullmatch(host) or _as_network(host)) and not is_network_with_port:
            bracketed = f"[{host}]" if ":" in host else host
            return f"{bracketed}:{url.port}" if url.port else host
    raise UsageError(f"{OPTION} takes HOST, HOST:PORT, the path of a Unix socket, or {ALL}; not {text!r}.")


def _as_network(host: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(host)
    except ValueError:
        return None


def _is_socket(entry: str) -> bool:
    return entry.startswith(("/", "@"))


def _host_and_port(entry: str) -> tuple[str, int | None]:
    if _as_network(entry):
        return entry, None
    url = urlsplit(f"//{entry}")
    return url.hostname or "", url.port


class AllowList:
    """Says whether the user has allowed an address."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._sockets = {entry for entry in entries if _is_socket(entry)}
        self._hosts = [_host_and_port(entry) for entry in entries if entry not in self._sockets]
        self._resolved: dict[str, set[IpAddress]] = {}

    def covers_socket(self, address: Unix) -> bool:
        return address.name in self._sockets

    def covers(self, address: Internet, names: Iterable[str]) -> bool:
        """Whether an address is allowed. `names` are those that the trial has itself resolved to it."""
        hosts = [host for host, port in self._hosts if port in (None, address.port)]
        if any(fnmatch.fnmatch(name, host) for name in names for host in hosts):
            return True
        return any(self._leads_to(host, address.ip) for host in hosts)

    def _leads_to(self, host: str, ip: IpAddress) -> bool:
        if network := _as_network(host):
            return ip in network
        if host.startswith("*"):
            return False
        known = self._resolved.setdefault(host, set())
        if ip not in known:  # a large service answers each query with other addresses
            with contextlib.suppress(OSError, UnicodeError):
                known.update(parse_ip(str(found[4][0])) for found in socket.getaddrinfo(host, None))
        return ip in known


def hub_host(environment: Mapping[str, str]) -> str:
    return urlsplit(environment.get("HF_ENDPOINT") or _HUB).hostname or ""


def offline_variables(entries: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that put Hugging Face's libraries offline, unless their hub is allowed.

    They would otherwise retry for half a minute for each file before they take the cached one.
    """
    hosts = [_host_and_port(entry)[0] for entry in entries if not _is_socket(entry)]
    if ALL in entries or any(fnmatch.fnmatch(hub_host(environment), host) for host in hosts):
        return {}
    return {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
