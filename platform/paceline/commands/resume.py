"""`resume`: finish an interrupted study."""

import os
import sys
from collections.abc import Sequence

from paceline.commands.lifecycle import require_closed_network, run_study
from paceline.commands.load import command_of, report
from paceline.commands.options import MAX_TRIALS, Invocation, check_options
from paceline.core.errors import UsageError, check_count
from paceline.report.result import Result
from paceline.report.tracking.stores import optuna_url
from paceline.sandbox.network import allowed
from paceline.storage import programs
from paceline.storage.recording.info import Status
from paceline.storage.study import DEFAULT_HOME, Study, Unwritable


def resume(
    study: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    address: str | None = None,
    budget: float | None = None,
    trials: int | None = None,
    storage: str | None = None,
    allow_hosts: str | Sequence[str] | None = None,
    quiet: bool = False,
) -> Result:
    """Finish a study, the latest by default, without redoing the runs that it has.

    `budget` and, for `tune`, `trials` are new totals; with either, a finished study goes on too.
    `allow_hosts` are added to those that the study had.
    """
    stored = Study.find(home or DEFAULT_HOME, study)
    command = command_of(stored)
    stored.infos()  # refuses a recording from a newer version, before anything is altered
    check_options({"budget": budget}, [])
    check_count("trials", trials, 1, MAX_TRIALS)
    _require_resumable(stored, has_tune_options=bool(trials or storage))
    new_totals = {name: value for name, value in (("budget", budget), ("trials", trials)) if value is not None}
    if not new_totals and _is_finished(stored):
        return report(stored.folder, None, None if quiet else sys.stdout)

    restored_programs = programs.restore(stored)
    if stored.plan.command == "tune":
        optuna_url(stored, storage)  # refuses another storage, or one whose password is missing
    hosts = allowed.parse([*stored.options.allow_hosts, *allowed.parse(allow_hosts)])
    given = Invocation(stored.options, stored.home, quiet).with_options(
        address=address, storage=storage, allow_hosts=hosts
    )
    require_closed_network(given)
    with stored.driven():
        if Study(stored.folder).plan.driver != stored.plan.driver:  # another resume got there first
            raise stored.still_running()
        try:
            stored.take_over(**new_totals, address=given.stored.address, allow_hosts=hosts)
        except OSError as error:
            raise Unwritable(stored.home, error) from None
        return run_study(command(stored), restored_programs, given)


def _require_resumable(study: Study, *, has_tune_options: bool) -> None:
    command = study.plan.command
    if command == "run":
        raise UsageError(
            f"{study.name} is a real training, which only its script can resume. `paceline report` reads it."
        )
    if command != "tune" and has_tune_options:
        raise UsageError(f"--trials and --storage are for `tune`, and {study.name} is a `{command}`.")
    if study.in_progress():
        raise study.still_running()


def _is_finished(study: Study) -> bool:
    ending = study.ending()
    return ending is not None and ending.status == Status.FINISHED
