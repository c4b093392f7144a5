"""Keep a study's workloads in its folder, so that it can be resumed."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paceline import files, sources
from paceline.errors import UsageError
from paceline.redaction import MARK, redact
from paceline.tracking.study import Study
from paceline.workload import Program


def _digests(program: Program) -> dict[str, str]:
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in sources.own_code(program)}


def store(study: Study, programs: Sequence[Program]) -> None:
    entries = []
    for number, program in enumerate(programs):
        if program.pickled is not None:
            (study.folder / f"function-{number}.pickle").write_bytes(program.pickled)
        fields = dataclasses.asdict(program) | {
            "pickled": None,
            "cells": {name: redact(text) for name, text in program.cells.items()},
            "args": [redact(arg) for arg in program.args],
        }
        entries.append({"program": fields, "code": _digests(program), "redacted": fields["args"] != list(program.args)})
    files.write_json(study.folder / "programs.json", {"programs": entries})


def restore(study: Study) -> list[Program]:
    """Refuses if the runs to come would not measure what the earlier ones did."""
    programs, anew = [], "Nothing was altered; `paceline report` reads the runs that it has."
    if not (study.folder / "programs.json").exists():
        raise UsageError(f"{study.name} ended before its first run. Start it anew.")
    for number, entry in enumerate(files.read_json(study.folder / "programs.json")["programs"]):
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in entry["program"].items()
        }
        pickle = study.folder / f"function-{number}.pickle"
        fields["pickled"] = pickle.read_bytes() if pickle.exists() else None
        program = Program(**fields)
        if entry["redacted"]:
            raise UsageError(
                f"The arguments of {program.name} held a secret, which was stored as {MARK}. "
                f"Start the study anew, with the secret in an environment variable. {anew}"
            )
        if not os.path.isdir(program.cwd):
            raise UsageError(f"{study.name} ran in {program.cwd}, which is gone. Restore that folder. {anew}")
        for name, digest in entry["code"].items():
            if not os.path.isfile(name) or hashlib.sha256(Path(name).read_bytes()).hexdigest() != digest:
                raise UsageError(
                    f"{name} has changed since {study.name} began, so new runs would not match the old. "
                    f"Restore the file, or start a new study. {anew}"
                )
        programs.append(program)
    return programs
