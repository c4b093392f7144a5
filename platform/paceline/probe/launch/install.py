"""Get this process ready to be measured. Its probe is made when the script imports torch."""

import functools
import os
import traceback
from typing import Any

from paceline.core.catalog import classes_in
from paceline.core.patching import after_import, wrap
from paceline.core.redaction import redact_traceback
from paceline.probe import source, start
from paceline.probe.events import Failure
from paceline.probe.launch import editing, exit_report, jobs
from paceline.probe.plugins import Instrument
from paceline.probe.spec import Spec
from paceline.probe.stream import Stream
from paceline.rules.setting import all_settings

all_instruments = functools.partial(classes_in, "paceline.probe.instruments", Instrument)


def arm(spec: Spec) -> None:
    jobs.keep_to_own_job(spec)
    if spec.change.edits:
        editing.install(spec.change.edits)
    source.roots[:] = [spec.cwd]
    start.armed = True

    def install(torch: Any) -> None:
        try:
            from paceline.probe.session import Probe  # heavy: it imports torch

            start.probe = Probe(spec)
            start.probe.install(all_instruments(), all_settings())
            if spec.seed_offset:
                wrap(torch, "manual_seed")(lambda original: lambda seed: original(int(seed) + spec.seed_offset))
        except Exception:
            stream = Stream(spec.folder)
            stream.emit(Failure(traceback=redact_traceback(traceback.format_exc())))
            stream.flush()

    after_import("torch", install)

    @wrap(os, "_exit")
    def _(original: Any) -> Any:
        def exit_now(status: Any) -> None:
            # Only what is already measured: scripts leave this way when their GPU or a library hangs.
            if isinstance(status, int):
                try:
                    if start.probe is not None:
                        start.probe.flush()
                    exit_report.send_now(spec, exit_report.EXITS + bytes([status & 0xFF]))
                finally:
                    original(status)
            original(status)

        return exit_now
