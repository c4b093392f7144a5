"""The supervisor of one trial's socket calls.

It lives in the process that starts the trial, since many systems let only an ancestor read a process's memory.
"""

import contextlib
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace

from paceline.core import serial
from paceline.core.workload.launchers import Peer
from paceline.probe.events import clock
from paceline.sandbox.network import blocked, callers, seccomp
from paceline.sandbox.network.addresses import Address, Internet, Unknown
from paceline.sandbox.network.allowed import ALL
from paceline.sandbox.network.blocked import Attempt
from paceline.sandbox.network.notes import Line, Notes
from paceline.sandbox.network.rules import Rules

_MOST_LINES = 3
_MOST_LOCATED = 20  # destinations; finding a line takes some milliseconds


@dataclass(frozen=True, kw_only=True)
class GuardPlan:
    """What a trial may reach besides its own servers."""

    folder: str  # the run's
    allowed: tuple[str, ...] = ()
    peers: tuple[Peer, ...] = ()


class Guard:
    """Make it before the fork. Then the child calls `confine`, and the parent `attach`, `serve` and `close`."""

    def __init__(self, plan: GuardPlan, environment: Mapping[str, str]) -> None:
        self._folder, self._scratch = plan.folder, os.path.join(plan.folder, "scratch")
        self._notes = Notes(self._scratch)
        self._rules = Rules(plan.allowed, plan.peers, self._notes, environment)
        self._ours, self._theirs = socket.socketpair()
        self._listener: seccomp.Listener | None = None
        self._last_attempts: dict[str, float] = {}

    def confine(self) -> None:
        with self._ours, self._theirs:
            seccomp.install(self._theirs)

    def attach(self) -> None:
        self._theirs.close()
        with self._ours:
            for descriptor in socket.recv_fds(self._ours, 1, 1)[1]:  # none if the child has failed
                os.set_inheritable(descriptor, False)
                self._listener = seccomp.Listener(descriptor)

    @property
    def descriptors(self) -> list[int]:
        """To wait on. There is none once the trial has ended."""
        return [self._listener.fileno()] if self._listener else []

    def serve(self, seconds: float = 0) -> None:
        """Answer the next call, if one comes in that time."""
        try:
            call = self._listener.receive(seconds) if self._listener else None
        except EOFError:
            self.close()
            return
        if call is None or self._listener is None:
            return
        decision = self._rules.decide(call)
        if decision.blocked is None:
            self._listener.answer(call, decision.error)
        else:
            self._block(self._listener, call, decision.error, decision.blocked)

    def _block(self, listener: seccomp.Listener, call: seccomp.Call, error: int, address: Address) -> None:
        destination = str(address)
        if isinstance(address, Internet) and (names := self._notes.names_of(address.ip)):
            destination = f"{names[-1]}:{address.port}"
        allowed_by = ALL if isinstance(address, Unknown) else destination
        attempt = Attempt(time=clock(), destination=destination, allowed_by=allowed_by)
        last = self._last_attempts.get(destination)
        if last is None and len(self._last_attempts) < _MOST_LOCATED:
            attempt = self._answer_and_locate(listener, call, error, attempt)
        else:
            listener.answer(call, error)
        if last is None or attempt.time - last > blocked.RESOLUTION_SECONDS:
            self._write(attempt)

    def _write(self, attempt: Attempt) -> None:
        self._last_attempts[attempt.destination] = attempt.time
        with contextlib.suppress(OSError), open(os.path.join(self._folder, blocked.FILE), "a") as file:
            file.write(serial.dumps(attempt) + "\n")

    def _answer_and_locate(
        self, listener: seccomp.Listener, call: seccomp.Call, error: int, attempt: Attempt
    ) -> Attempt:
        processes = callers.lineage(call.thread)
        if not processes:
            listener.answer(call, error)
            return attempt
        around = self._lines_around(processes, call.thread)
        request = callers.StackRequest(self._scratch, processes[0], call.thread)
        listener.answer(call, error)  # the thread takes the signal as its call returns
        own = request.lines()
        return replace(
            attempt,
            program=None if processes[0].writes_stacks else processes[0].name,
            lines=tuple((own or around)[:_MOST_LINES]),
            in_background=not own and processes[0].writes_stacks and call.thread != processes[0].pid,
        )

    def _lines_around(self, processes: list[callers.CallingProcess], thread: int) -> list[Line]:
        """For a caller with no line of the user's: where it was started, or where the script is."""
        for process in processes:
            if process.pid != thread and (lines := callers.StackRequest(self._scratch, process, process.pid).lines()):
                return lines
            if lines := self._notes.start_of(process.pid):
                return lines
        return []

    def close(self) -> None:
        self._ours.close()
        self._theirs.close()
        if self._listener is not None:
            self._listener.close()
            self._listener = None
