"""Read the one recording of a `run`. This is apart from command.py, which must start the script before pandas loads."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.commands.diagnose.sections import on_real_run
from paceline.core.errors import PacelineError
from paceline.report.outcome import Outcome
from paceline.rules.detection import suspects_in
from paceline.study.engine.command import Command


class Run(Command):
    """The study of a real training. It has one recording, and asks for no trials."""

    name = "run"

    def read(self) -> Outcome:
        recording = next(self.recordings(), None)
        if recording is None:
            raise PacelineError(f"{self.study.folder} holds no recording. Run the script again.")
        evidence = Evidence(recording)
        suspects = suspects_in(evidence)
        outcome = self.outcome_with_findings(evidence, suspects, on_real_run(self.study, recording, suspects))
        return replace(outcome, exit_code=recording.info.exit_code, notices=self.study.notices())
