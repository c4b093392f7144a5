"""Each compilation by torch.compile after the first step, and the guard that failed."""

from dataclasses import dataclass
from typing import Any

from paceline.core.patching import after_import, before, wrap
from paceline.core.redaction import redact_source
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Event, clock
from paceline.probe.plugins import Instrument


@dataclass(frozen=True, kw_only=True)
class UsesCompile(Event):
    kind = "compiling"


@dataclass(frozen=True, kw_only=True)
class Compiled(Event):
    kind = "compiled"
    seconds: float
    step: int
    site: Location | None
    reason: str | None


class Compiler(Instrument):
    name = "compiler"
    _site: frames.Place | None = None
    _started = 0.0

    def install(self) -> None:
        before(self.torch, "compile", self.guarded(self._note))
        after_import("torch._dynamo", self.guarded(self._listen))

    def _note(self, *_: Any) -> None:
        self._site = frames.caller() or self._site
        self.probe.stream.emit(UsesCompile())
        self.probe.compiles = True
        self.probe.tracker.wake()

    def _listen(self, dynamo: Any) -> None:
        self._dynamo = dynamo
        begin, end = self.guarded(self._begin), self.guarded(self._end)

        def subscribe() -> None:
            dynamo.callback.on_compile_start(begin)
            dynamo.callback.on_compile_end(end)

        @wrap(dynamo.callback.callback_handler, "clear")  # as torch.compiler.reset() does
        def _(original: Any) -> Any:
            def clear() -> None:
                original()
                subscribe()

            return clear

        subscribe()

    def _begin(self, *_: Any) -> None:
        self._started = clock()

    def _end(self, *_: Any) -> None:
        if self.probe.tracker.steps and self._started:
            failures = [failure for found in self._dynamo.utils.guard_failures.values() for failure in found]
            reason = str(getattr(failures[-1], "reason", failures[-1])) if failures else ""
            reason = redact_source(reason.partition("\n")[0].split("  #")[0])[:120]
            site, step = frames.with_source(self._site or frames.caller()), self.probe.tracker.steps
            self.probe.stream.emit(
                Compiled(seconds=clock() - self._started, step=step, site=site, reason=reason or None)
            )
