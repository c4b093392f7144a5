"""Read the one recording of a `run`."""

from __future__ import annotations

import dataclasses

from paceline.analysis.evidence import Evidence
from paceline.analysis.findings import suspects_in
from paceline.analysis.ranks import compare_ranks
from paceline.errors import PacelineError
from paceline.outcome import Outcome
from paceline.studies import reading
from paceline.tracking.study import Study


def read(study: Study) -> Outcome:
    if not (recordings := study.recordings()):
        raise PacelineError(f"{study.folder} holds no recording. Run the script again.")
    recording = recordings[0]
    everyone = recording.ranks()
    ranks = compare_ranks(everyone)
    straggler = next((one for one in ranks if one.straggles), None)
    # The others' time only shows their waiting.
    recording = everyone[straggler.rank] if straggler else recording
    info, evidence, notes = recording.info, Evidence(recording), []
    if info["status"] == "running":
        notes.append("It is still running, or was killed; this covers what has been recorded.")
    elif info["status"] == "interrupted":
        notes.append("It was interrupted; this covers the steps until then.")
    elif info["status"] == "failed":
        notes.append(
            f"It {info['reason']}" + ("; this covers the steps until then." if evidence.verdict.steps else ".")
        )
    elif stop := recording.last("stopped"):
        notes.append(f"It was cut short by {'--steps' if stop['reason'] == 'steps' else '--budget'}.")
    if ranks:
        shown = f"this is rank {recording.last('process')['rank']}"
        notes.append(f"{len(ranks)} ranks were recorded{'' if straggler else ', and none straggles'}; {shown}.")
    suspects = suspects_in(evidence)
    if any(one.suspicion.remedies for one in suspects):
        notes.append(f"`paceline diagnose --from {study.name} {info['workload']}` tests these suspects.")
    outcome = reading.outcome_with_findings(study, evidence, suspects, notes)
    return dataclasses.replace(outcome, exit_code=info.get("exit_code"), ranks=tuple(ranks))
