"""Put a few steps of a throw-away trial through torch.profiler.

Its own stacks give only the line at which a function begins, and slow the host far more. So each statement of the
user's gets a span here instead.
"""

import os
import re
import sys
from typing import Any

import torch

from paceline.core.values import Location
from paceline.probe import frames, source
from paceline.probe.events import STATEMENT_SPAN, TRACE_FILE, Traced
from paceline.probe.lines import LineFollower
from paceline.probe.spec import TracePlan
from paceline.probe.stream import Stream


class _Span:
    """A series of spans in the trace, each of which ends where the next begins."""

    _open: Any = None

    def turn_to(self, name: str | None) -> None:
        if self._open is not None:
            self._open.__exit__(None, None, None)
        # `record_function` costs ten times as much.
        self._open = None if name is None else torch._C._profiler._RecordFunctionFast(name)
        if self._open is not None:
            self._open.__enter__()


class _Statements(LineFollower):
    """Gives each of the user's statements a span."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[str, Location] = {}
        self._names: dict[frames.Place | None, str | None] = {None: None}
        self._span = _Span()
        self._name: str | None = None

    def enter(self) -> None:
        if self.line is not None and self.line not in self._names:
            where = source.statement(*self.line)
            # The profiler does not escape what it writes.
            name = re.sub(r"[^\w/.<>(): -]", "_", f"{where.file}({where.line}): {where.function}")
            self.seen[name] = where
            self._names[self.line] = STATEMENT_SPAN + name
        span_name = self._names[self.line]
        if span_name != self._name:
            self._span.turn_to(span_name)
            self._name = span_name


class Profiling:
    """Runs the profiler over the planned steps, and writes its trace."""

    def __init__(self, stream: Stream, plan: TracePlan) -> None:
        self._stream = stream
        self._plan = plan
        self._profiler: Any = None
        self._statements = _Statements()
        self._marker = _Span()
        self._follows = False

    @property
    def active(self) -> bool:
        return self._profiler is not None

    def on_step(self, step: int, gpu: Any, compiles: bool) -> None:
        """Start, mark or stop the trace. The first step under the profiler warms it up, and gets no marker."""
        plan = self._plan
        # A second profiler would end the script's.
        if step == plan.start and not torch._C._autograd._profiler_enabled():
            self._profiler = torch.profiler.profile()
            self._profiler.start()
            # Following the lines would make torch.compile compile again.
            self._follows = not compiles and sys.gettrace() is None
            if self._follows:
                self._statements.attach(True)
        elif self.active:
            if gpu is not None and step in (plan.start + 1, plan.stop):
                torch.cuda.current_stream(gpu).synchronize()  # so that the marked steps hold just their own kernels
            self._marker.turn_to(f"ProfilerStep#{step}" if step < plan.stop else None)
            if step == plan.stop:
                self._export()

    def _export(self) -> None:
        profiler, self._profiler = self._profiler, None
        if self._follows:
            self._statements.attach(False)
        profiler.stop()
        profiler.export_chrome_trace(os.path.join(self._stream.own_folder(), TRACE_FILE))
        self._stream.emit(Traced(statements=self._statements.seen))
