"""Read the one recording of a `run`."""

from __future__ import annotations

from paceline.analysis.verdict import judge
from paceline.errors import PacelineError
from paceline.outcome import Outcome
from paceline.studies import reading
from paceline.tracking.study import Study


def read(study: Study) -> Outcome:
    if not (recordings := study.recordings()):
        raise PacelineError(f"{study.folder} holds no recording. Run the script again.")
    recording = recordings[0]
    info, verdict = recording.info, judge(recording)
    notes = reading.notes_on(recording, verdict)
    if info["status"] == "running":
        notes.insert(0, "It is still running, or was killed; this covers what has been recorded.")
    elif info["status"] == "interrupted":
        notes.insert(0, "It was interrupted; this covers the steps until then.")
    elif info["status"] == "failed":
        notes.insert(0, f"It {info['reason']}" + ("; this covers the steps until then." if verdict.steps else "."))
    elif stop := recording.last("stopped"):
        notes.insert(0, f"It was cut short by {'--steps' if stop['reason'] == 'steps' else '--budget'}.")
    if len(ranks := recording.ranks()) > 1:
        notes.append(f"{len(ranks)} ranks were recorded, each by itself; this is rank {min(ranks)}.")
    return Outcome(
        command="run",
        workload=info["workload"],
        planned=1,
        finished=int(recording.finished),
        failed=int(info["status"] == "failed"),
        verdict=verdict,
        lines=reading.main_lines(recording, verdict),
        asked=info["settings"],
        in_effect=recording.last("effect"),
        environment=reading.environment_of(study, recording),
        notes=tuple(notes),
        exit_code=info.get("exit_code"),
    )
