"""Servers of the tests' own, which stand for the user's services."""

import contextlib
import socket
import threading

import pytest

from paceline.sandbox.network import support


def pytest_runtest_setup(item):
    if not support.can_close():
        pytest.skip("this system cannot close a trial's network")


class Service:
    """A server of the test's own, which counts who reaches it and answers as a web server would."""

    def __init__(self, family, kind, address):
        self.socket = socket.socket(family, kind)
        self.socket.bind(address)
        self.address, self.hits = self.socket.getsockname(), 0
        if kind == socket.SOCK_STREAM:
            self.socket.listen()
            threading.Thread(target=self._serve, daemon=True).start()

    @property
    def port(self):
        return self.address[1]

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.socket.accept()
                self.hits += 1
                with connection, contextlib.suppress(OSError):
                    connection.recv(4096)
                    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")

    def datagrams(self):
        received = []
        with contextlib.suppress(BlockingIOError):
            while True:
                received.append(self.socket.recv(100, socket.MSG_DONTWAIT))
        return received


def family_of(address):
    if isinstance(address, str):
        return socket.AF_UNIX
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


@pytest.fixture
def service():
    """Start a `Service`, which ends with the test."""
    started = []

    def start(address=("127.0.0.1", 0), kind=socket.SOCK_STREAM):
        started.append(Service(family_of(address), kind, address))
        return started[-1]

    yield start
    for server in started:
        with contextlib.suppress(OSError):
            server.socket.shutdown(socket.SHUT_RDWR)
        server.socket.close()
