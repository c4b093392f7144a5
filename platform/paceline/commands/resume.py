"""`resume`: finish an interrupted study."""

import os
import sys
from collections.abc import Sequence

from paceline.commands import options as shared
from paceline.commands.lifecycle import require_closed_network, run_study
from paceline.commands.load import command_of, report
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
    found = Study.find(home or DEFAULT_HOME, study)
    command, kind = found.plan.command, command_of(found)
    found.infos()  # refuses a recording from a newer version, before anything is altered
    shared.check({"budget": budget}, [])
    check_count("trials", trials, 1, shared.MOST_TRIALS)
    if command == "run":
        raise UsageError(
            f"{found.name} is a real training, which only its script can resume. `paceline report` reads it."
        )
    if command != "tune" and (trials or storage):
        raise UsageError(f"--trials and --storage are for `tune`, and {found.name} is a `{command}`.")
    if found.in_progress():
        raise found.still_running()
    changes = {name: value for name, value in (("budget", budget), ("trials", trials)) if value is not None}
    if not changes and (ending := found.ending()) and ending.status == Status.FINISHED:
        return report(found.folder, None, None if quiet else sys.stdout)
    restored = programs.restore(found)
    if command == "tune":
        optuna_url(found, storage)
    hosts = allowed.parse([*found.options.allow_hosts, *allowed.parse(allow_hosts)])
    given = shared.Invocation(found.options, found.home, quiet).but(address=address, storage=storage, allow_hosts=hosts)
    require_closed_network(given)
    with found.driven():
        if Study(found.folder).plan.driver != found.plan.driver:  # another resume got there first
            raise found.still_running()
        try:
            found.take_over(**changes, address=given.stored.address, allow_hosts=hosts)
        except OSError as error:
            raise Unwritable(found.home, error) from None
        return run_study(kind(found), restored, given)
