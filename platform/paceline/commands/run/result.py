"""Read the one recording of a `run`. This is apart from command.py, which must start the script before pandas loads."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.profile import unplaced_share
from paceline.commands.base import StudyCommand
from paceline.commands.run import sections
from paceline.core.errors import PacelineError
from paceline.report.sections import Report
from paceline.rules.detection import suspects_in


class Run(StudyCommand):
    """The study of a real training. It has one recording, and asks for no trials."""

    name = "run"

    def read(self) -> Report:
        recording = next(self.recordings(), None)
        if recording is None:
            raise PacelineError(f"{self.study.folder} holds no recording. Run the script again.")
        evidence = Evidence(recording)
        suspects = suspects_in(evidence)
        own_notes = sections.on_ending(self.study, recording)
        if any(suspect.hypothesis.interventions and not suspect.is_withdrawn for suspect in suspects):
            own_notes.append(sections.on_testing(self.study, recording))
        else:
            own_notes += sections.on_unplaced_time(self.study, recording, unplaced_share(recording))
        return sections.build_report(self.examine(evidence, suspects, own_notes))
