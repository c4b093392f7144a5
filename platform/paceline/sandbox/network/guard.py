"""The supervisor of one trial's socket calls.

It lives in the process that starts the trial, since many systems let only an ancestor read a process's memory.
"""

import contextlib
import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from paceline.core import serial
from paceline.core.workload.launchers import Peer
from paceline.sandbox.network import blocked, callers, seccomp
from paceline.sandbox.network.addresses import Address, Internet, Unknown
from paceline.sandbox.network.allowed import ALL
from paceline.sandbox.network.blocked import Attempt
from paceline.sandbox.network.notes import IsUserFile, Line, NoteReader
from paceline.sandbox.network.rules import Rules

_MAX_LINES = 3  # of the user's stack, for each destination
_MAX_LOCATED_DESTINATIONS = 20  # finding a line takes some milliseconds


@dataclass(frozen=True, kw_only=True)
class GuardPlan:
    """What a trial may reach besides its own servers."""

    folder: str  # the run's own folder
    allowed: tuple[str, ...] = ()
    peers: tuple[Peer, ...] = ()


class Guard:
    """Supervises one trial's socket calls, and records those that it blocks.

    Create it before the fork. The child then calls `confine`, and the parent `attach`, `serve` and `close`.
    """

    def __init__(self, plan: GuardPlan, environment: Mapping[str, str], is_user_file: IsUserFile) -> None:
        self._folder = plan.folder
        self._scratch = os.path.join(plan.folder, "scratch")
        self._is_user_file = is_user_file
        self._notes = NoteReader(self._scratch)
        self._rules = Rules(plan.allowed, plan.peers, self._notes, environment)
        self._parent_end, self._child_end = socket.socketpair()
        self._listener: seccomp.Listener | None = None
        self._last_recorded_at: dict[str, float] = {}  # by destination

    def confine(self) -> None:
        with self._parent_end, self._child_end:
            seccomp.install(self._child_end)

    def attach(self) -> None:
        self._child_end.close()
        with self._parent_end:
            _, descriptors, _, _ = socket.recv_fds(self._parent_end, 1, 1)
            for descriptor in descriptors:  # none if the child has failed
                os.set_inheritable(descriptor, False)
                self._listener = seccomp.Listener(descriptor)

    @property
    def descriptors(self) -> list[int]:
        """The descriptors that become readable when a call waits. There is none once the trial has ended."""
        return [self._listener.fileno()] if self._listener else []

    def serve(self, seconds: float = 0) -> None:
        """Answer the next call, if one comes in that time."""
        if self._listener is None:
            return
        try:
            call = self._listener.receive(seconds)
        except EOFError:
            self.close()
            return
        if call is None:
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
        attempt = Attempt(time=time.perf_counter(), destination=destination, allowed_by=allowed_by)
        last_recorded_at = self._last_recorded_at.get(destination)
        if last_recorded_at is None and len(self._last_recorded_at) < _MAX_LOCATED_DESTINATIONS:
            attempt = self._answer_and_locate(listener, call, error, attempt)
        else:
            listener.answer(call, error)
        if last_recorded_at is None or attempt.time - last_recorded_at > blocked.RESOLUTION_SECONDS:
            self._record(attempt)

    def _record(self, attempt: Attempt) -> None:
        self._last_recorded_at[attempt.destination] = attempt.time
        with contextlib.suppress(OSError), open(os.path.join(self._folder, blocked.FILE), "a") as file:
            file.write(serial.dumps(attempt) + "\n")

    def _answer_and_locate(
        self, listener: seccomp.Listener, call: seccomp.Call, error: int, attempt: Attempt
    ) -> Attempt:
        processes = callers.lineage(call.thread)
        if not processes:
            listener.answer(call, error)
            return attempt
        caller = processes[0]
        indirect_lines = self._indirect_lines(processes, call.thread)
        request = callers.StackRequest(self._scratch, caller, call.thread)
        listener.answer(call, error)  # the thread takes the signal as its call returns
        own_lines = request.user_lines(self._is_user_file)
        lines = own_lines or indirect_lines
        return replace(
            attempt,
            program=None if caller.writes_stacks else caller.name,
            lines=tuple(lines[:_MAX_LINES]),
            in_background=not own_lines and caller.writes_stacks and call.thread != caller.pid,
        )

    def _indirect_lines(self, processes: list[callers.CallingProcess], thread: int) -> list[Line]:
        """Find lines for a caller that has none of the user's: where a main thread is, or where it was started."""
        for process in processes:
            if process.pid != thread:
                main_thread = callers.StackRequest(self._scratch, process, process.pid)
                if lines := main_thread.user_lines(self._is_user_file):
                    return lines
            if lines := self._notes.start_lines(process.pid):
                return lines
        return []

    def close(self) -> None:
        self._parent_end.close()
        self._child_end.close()
        if self._listener is not None:
            self._listener.close()
            self._listener = None
