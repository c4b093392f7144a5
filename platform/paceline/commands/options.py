"""The options that every command shares."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from paceline.core.errors import UsageError, check_count
from paceline.core.redaction import redact
from paceline.core.workload.job_size import MOST_RANKS
from paceline.core.workload.program import Program
from paceline.rules import parsing
from paceline.sandbox.network import allowed
from paceline.storage.study import DEFAULT_HOME, Options

DEFAULT_BUDGET_SECONDS = 600.0
MOST_TRIALS = 20_000
MOST_RETRAININGS = 100_000
RESTARTS_NEED_RETRAIN = "restart_every applies where Paceline drives the retraining: use `paceline retrain`."


class Shared(TypedDict, total=False):
    settings: Mapping[str, object] | str | os.PathLike[str] | None
    steps: int | None
    budget: float | None
    home: str | os.PathLike[str] | None
    address: str | None
    max_memory: int | str | None
    hang_after: float | None
    gpus: int | None
    nodes: int | None
    allow_hosts: str | Sequence[str] | None
    quiet: bool


@dataclass(frozen=True)
class Invocation:
    options: Options  # with their passwords
    home: str | os.PathLike[str]
    quiet: bool

    @property
    def stored(self) -> Options:
        address, storage = (url and redact(url) for url in (self.options.address, self.options.storage))
        return replace(self.options, address=address, storage=storage)

    def but(self, **options: Any) -> "Invocation":
        return replace(self, options=replace(self.options, **options))


def placeholders_of(programs: Iterable[Program]) -> list[str]:
    return list(dict.fromkeys(name for program in programs for name in program.placeholders))


def check(
    given: Shared, programs: Iterable[Program], *, default_budget: float | None = None, restarts: bool = False
) -> Invocation:
    if unknown := set(given) - set(Shared.__annotations__):
        raise UsageError(f"Unknown option {min(unknown)!r}. The shared ones are: {', '.join(Shared.__annotations__)}.")
    check_count("steps", given.get("steps"), 1)
    budget, hang_after, memory = given.get("budget"), given.get("hang_after"), given.get("max_memory")
    for name, seconds in (("budget", budget), ("hang_after", hang_after)):
        if seconds is not None and not (isinstance(seconds, (int, float)) and 0 < seconds < math.inf):
            raise UsageError(f"{name} must be a number of seconds above 0, not {seconds!r}.")
    check_count("gpus", given.get("gpus"), 0, MOST_RANKS)
    check_count("nodes", given.get("nodes"), 1, MOST_RANKS)
    programs = list(programs)
    if (given.get("nodes") or 1) > 1 and not all(one.launch for one in programs):
        raise UsageError(
            "A trial on several nodes needs a launcher: put torchrun or accelerate launch before the script."
        )
    settings = parsing.parse(given.get("settings"), own=placeholders_of(programs))
    if "restart_every" in settings and not restarts:
        raise UsageError(RESTARTS_NEED_RETRAIN)
    options = Options(
        settings=settings,
        steps=given.get("steps"),
        budget=default_budget if budget is None else budget,
        address=given.get("address"),
        max_memory=None if memory is None else parsing.parse_size("max_memory", memory),
        hang_after=hang_after,
        gpus=given.get("gpus"),
        nodes=given.get("nodes"),
        allow_hosts=allowed.parse(given.get("allow_hosts")),
    )
    return Invocation(options, given.get("home") or DEFAULT_HOME, given.get("quiet", False))
