"""What all studies read from a recording in the same way."""

from __future__ import annotations

from typing import Any

from paceline.analysis.profile import LineTime
from paceline.analysis.verdict import Verdict, telling_lines
from paceline.errors import WorkloadError
from paceline.recording import Recording
from paceline.report.terminal import NO_STEPS
from paceline.tracking.study import Study

_NO_EFFECT = {
    "batch_size": "it needs a training DataLoader that makes the batches",
    "workers": "it needs a training DataLoader whose dataset can be split",
    "dtype": "it needs an nn.Module with float32 weights",
    "device": "it needs an nn.Module, or a script that names a device",
}


def insist_on_steps(recording: Recording) -> None:
    """Raise the one message that tells the user why a run is of no use."""
    info = recording.info
    if info["status"] == "failed":
        after = f" after {len(recording.steps):,} steps" if len(recording.steps) else ""
        tail = recording.stderr_tail()
        raise WorkloadError(
            f"{info['workload']} {info['reason']}{after} (run {recording.folder.name}, {recording.arm}). "
            + (f"The end of its stderr:\n\n{tail}\n\n" if tail else "It wrote nothing to stderr. ")
            + f"Its recording and output are in {recording.folder}"
        )
    if recording.steps.empty and info["status"] == "out_of_time":
        raise WorkloadError(f"The budget ended before the first step of {info['workload']}. Raise --budget.")
    if recording.steps.empty:
        raise WorkloadError(" ".join([NO_STEPS.format(info["workload"]), *probe_failures(recording)]))


def probe_failures(recording: Recording) -> list[str]:
    return [
        f"The probe failed and stopped recording ({event['traceback'].strip().splitlines()[-1]}). "
        f"That is a bug in Paceline; its traceback is in {recording.folder}."
        for event in recording.events("failure")[:1]
    ]


def notes_on(recording: Recording, verdict: Verdict) -> list[str]:
    notes = probe_failures(recording)
    effect = recording.last("effect")
    for name, asked in recording.info["settings"].items():
        taken = effect.get(name)
        if name in _NO_EFFECT and verdict.steps and not f"{taken}:".startswith(f"{asked}:"):
            notes.append(f"{name}={asked} had no effect: {_NO_EFFECT[name]}.")
    if verdict.stolen_share >= 0.1:
        effect_on_shape = "the shape is judged without it" if verdict.steal_discounted else "the shape includes it"
        notes.append(
            f"This virtual machine's host took about {verdict.stolen_share:.0%} of the time; {effect_on_shape}."
        )
    if verdict.overlapped_steps:
        notes.append(f"{verdict.overlapped_steps:,} steps ran beside Paceline's own work and were not judged.")
    return notes


def main_lines(recording: Recording, verdict: Verdict) -> tuple[LineTime, ...]:
    lines = [line for line in telling_lines(recording, verdict) if line.share >= 0.05]
    return tuple(line for line in lines if line.sure or not verdict.changes)[:5]


def environment_of(study: Study, recording: Recording) -> dict[str, Any]:
    workload, process = study.plan["workloads"][0], recording.last("process")
    return {
        **recording.info.get("machine", {}),
        **{key: process.get(key) for key in ("versions", "pools", "interop_threads", "thread_variables")},
        "niceness": process.get("niceness"),
        "script_sha256": workload["sha256"],
        "git_commit": workload["git_commit"],
    }
