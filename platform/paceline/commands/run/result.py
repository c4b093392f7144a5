"""Read the one recording of a `run`. That is apart from `run.py`, which must start the script before pandas loads."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.commands.diagnose.sections import on_real_run
from paceline.core.errors import PacelineError
from paceline.report.outcome import Outcome
from paceline.rules.finding import suspects_in
from paceline.study.engine.command import Command


class Run(Command):
    name = "run"

    def read(self) -> Outcome:
        if (recording := next(self.recordings(), None)) is None:
            raise PacelineError(f"{self.study.folder} holds no recording. Run the script again.")
        suspects = suspects_in(evidence := Evidence(recording))
        outcome = self.outcome_with_findings(evidence, suspects, on_real_run(self.study, recording, suspects))
        return replace(outcome, exit_code=recording.info.exit_code, notices=self.study.notices())
