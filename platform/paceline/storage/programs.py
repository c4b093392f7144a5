"""Keep a study's workloads in its folder, so that it can be resumed."""

import hashlib
import os
import pickletools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paceline.core import files
from paceline.core.change import NO_CHANGE
from paceline.core.errors import UsageError
from paceline.core.redaction import MARK, redact, redact_arguments, redact_source
from paceline.core.workload import commits, sources
from paceline.core.workload.program import Program
from paceline.storage.study import Study


@dataclass(frozen=True)
class _Entry:
    program: Program
    code: Mapping[str, str]  # the digest of each file
    redacted: bool


@dataclass(frozen=True)
class _Stored:
    programs: Sequence[_Entry]


def _digest(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if os.path.isfile(path) else ""


def _pickle_holds_secret(program: Program) -> bool:
    """A function carries its constants, its closure and its bound arguments along."""
    texts = [text for _, text, _ in pickletools.genops(program.pickled or b"N.") if isinstance(text, str)]
    joined = "\n".join(texts)
    return redact(joined, known=program.secrets) != joined


def store(study: Study, programs: Sequence[Program]) -> None:
    entries = []
    for number, program in enumerate(programs):
        secret = program.pickled is not None and _pickle_holds_secret(program)
        if program.pickled is not None and not secret:
            (study.folder / f"function-{number}.pickle").write_bytes(program.pickled)
        cells, args = (
            {name: redact_source(text) for name, text in program.cells.items()},
            tuple(redact_arguments(program.args)),
        )
        kept = replace(
            program,
            pickled=None,
            sources={},
            replaced={},
            cells=cells,
            args=args,
            launch=program.describe().launch if program.launch else None,
            defaults=NO_CHANGE if secret else program.defaults,
        )
        code = {str(path): _digest(path) for path in sources.own_code(program)}
        entries.append(_Entry(kept, code, secret or args != program.args))
    files.write_json(study.folder / "programs.json", _Stored(entries))


def changed_files(study: Study) -> list[str]:
    """Of its workloads' own code, since it began."""
    path = study.folder / "programs.json"
    entries = files.read_json(path, _Stored).programs if path.exists() else ()
    return [name for entry in entries for name, digest in entry.code.items() if _digest(name) != digest]


def restore(study: Study) -> list[Program]:
    """Refuses if the runs to come would not measure what the earlier ones did."""
    programs, anew = [], "Nothing was altered; `paceline report` reads the runs that it has."
    if not (study.folder / "programs.json").exists():
        raise UsageError(f"{study.name} ended before its first run. Start it anew.")
    for number, entry in enumerate(files.read_json(study.folder / "programs.json", _Stored).programs):
        pickle = study.folder / f"function-{number}.pickle"
        program = replace(entry.program, pickled=pickle.read_bytes() if pickle.exists() else None)
        chosen = [study.plan.options.get(name) for name in ("settings", "vary", "space")]
        if entry.redacted or MARK in str(chosen):
            raise UsageError(
                f"The arguments or settings of {program.name} held a secret, which was stored as {MARK}. "
                f"Start the study anew, with the secret in an environment variable. {anew}"
            )
        if not os.path.isdir(program.cwd):
            raise UsageError(f"{study.name} ran in {program.cwd}, which is gone. Restore that folder. {anew}")
        for name in changed_files(study):
            raise UsageError(
                f"{name} has changed since {study.name} began, so new runs would not match the old. "
                f"Restore the file, or start a new study. {anew}"
            )
        if program.own_python and not os.path.exists(program.python):  # as after an upgrade
            program = replace(program, python=sys.executable)
        programs.append(sources.frozen(commits.at(program, program.commit) if program.commit else program))
    return programs
