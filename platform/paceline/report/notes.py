"""What a reader should know about a recording or a study, whatever the command."""

from collections import defaultdict
from pathlib import Path

from paceline.analysis.verdict import Verdict
from paceline.core.change import Change
from paceline.probe.events import Failure
from paceline.report import network
from paceline.report.words import counted, listed
from paceline.rules.setting import all_settings
from paceline.storage.decisions import EngineDecisions
from paceline.storage.recording.info import RunInfo, Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

NO_STEPS = (
    "No training steps were seen in {}: it made no backward pass and no optimizer update. "
    "If it trains some other way, call paceline.step(samples=n) at the end of each step."
)
NOTHING_RECORDED = "No run of {} recorded a step. Run it again, with a larger --budget if any."
_OTHER_CORES = 0.5


def last_output(recording: Recording) -> str:
    stack = ["Its stack, innermost first:", *lines] if (lines := recording.stack()) else []
    return "\n".join(filter(None, [recording.stderr_tail(), *stack]))


def why_useless(recording: Recording) -> str | None:
    if (why := _why_useless(recording)) is None:
        return None
    return "\n\n".join(filter(None, [why, network.on_failure(recording)]))


def _why_useless(recording: Recording) -> str | None:
    info = recording.info
    if recording.failed:
        after = f" after {len(recording.steps):,} steps" if len(recording.steps) else ""
        return (
            f"{info.workload} {info.reason}{after} (run {recording.folder.name}, {info.arm}). "
            + (
                f"The end of its stderr:\n\n{tail}\n\n"
                if (tail := last_output(recording))
                else "It wrote nothing to stderr. "
            )
            + f"Its recording and output are in {recording.folder}"
        )
    if recording.steps.empty and info.status == Status.OUT_OF_TIME:
        return f"The budget ended before the first step of {info.workload}. Raise --budget."
    return " ".join([NO_STEPS.format(info.workload), *_probe_failures(recording)]) if recording.steps.empty else None


def _probe_failures(recording: Recording) -> list[str]:
    return [
        f"The probe failed, and stopped recording {event.instrument} "
        f"({event.traceback.strip().splitlines()[-1]}). That is a bug in Paceline; see {recording.folder}."
        for event in recording.events(Failure)
    ]


def without_effect(info: RunInfo, effect: Change) -> list[str]:
    return [
        f"{name}={asked} had no effect: {why}."
        for name, asked in info.overrides.items()
        if name in all_settings() and (why := all_settings()[name].no_effect)
        if not f"{effect.get(name, False)}:".startswith(f"{asked}:")
    ]


def on_recording(recording: Recording, verdict: Verdict) -> list[str]:
    notes = _probe_failures(recording)
    notes += without_effect(recording.info, recording.effect) if verdict.steps else []
    if verdict.stolen_share >= 0.1:
        effect_on_shape = "the shape is judged without it" if verdict.steal_discounted else "the shape includes it"
        notes.append(
            f"This virtual machine's host took about {verdict.stolen_share:.0%} of the time; {effect_on_shape}."
        )
    notes += [f"Imposed: {recording.info.imposed}."] if recording.info.imposed else []
    if recording.info.trouble or recording.is_damaged:
        damage = f"The recording in {recording.folder} is cut short or damaged, as by a full disk or a sudden exit"
        notes.append(recording.info.trouble or f"{damage}; this covers its first {verdict.steps:,} steps.")
    if verdict.rate is not None and recording.samples_are_guessed:
        notes.append("An earlier release took these samples from the input's first dimension, which can be wrong.")
    if len(recording.steps) < verdict.steps:
        notes.append(f"It is judged on {len(recording.steps):,} of its steps, in stretches from all along the run.")
        if stalls := recording.long_stalls:
            notes[-1] += f" The whole run has {len(stalls):,} very long stalls, of {sum(stalls):,.0f} s together."
    if verdict.overlapped_steps:
        notes.append(f"Steps that ran beside Paceline's own work, and were not judged: {verdict.overlapped_steps:,}.")
    return notes


def on_study(study: Study) -> list[str]:
    """What the study said of its cluster, and its failures by arm."""
    decisions = study.decisions(EngineDecisions)
    notes, infos = decisions.cluster_notes, study.infos()
    failed: dict[str, list[Path]] = defaultdict(list)
    for folder, info in infos.items():
        # An edit is a guess, and a script that it breaks is no news.
        guess = info.settings.edits or info.settings.text_edits
        if info.status == Status.FAILED and study.plan.command != "run" and not guess:
            failed[info.arm].append(folder)
    for arm, folders in failed.items():
        first = Recording(folders[0])
        note = f"{counted(len(folders), 'run')} of {arm!r} failed. Run {first.folder.name} {first.info.reason}"
        notes.append(note + (f": {last}" if (last := first.failure_summary()) else "."))
    notes += network.on_runs(infos)
    if lost := sum(info.lost for info in infos.values()):
        notes.append(f"A rank was killed in {counted(lost, 'trial')}, and each such trial was run again, whole.")
    if names := decisions.edited_files:
        changed = listed([Path(name).name for name in names])
        notes.append(f"{changed} changed during the study. Every run measured the source as it was at the start.")
    if damaged := sorted(folder.name for folder in study.damaged):
        notes.append(f"Left out, since their run.json is damaged: runs {', '.join(damaged)}.")
    busy = [cores for info in infos.values() if (cores := info.other_cores or 0) >= _OTHER_CORES]
    if len(busy) > len(infos) / 10:
        notes.append(f"Other programs used up to {max(busy):.1f} cores during {len(busy)} of the runs.")
    return notes
