"""The JSON result. Fields may be added, never renamed; what was not measured is null."""

import numpy as np

from paceline.analysis.account import Account, Row
from paceline.analysis.differences import StatementChange
from paceline.analysis.gpu import gpu_use
from paceline.analysis.profile import LineTime
from paceline.commands.diagnose import sections as diagnosing
from paceline.commands.fix import sections as fixing
from paceline.commands.fix.patch_test import PatchTest
from paceline.commands.tune.sections import reason_for
from paceline.commands.tune.trials import Trial
from paceline.core import serial
from paceline.core.serial import Json
from paceline.report import accounting, gpu, terminal
from paceline.report.outcome import Outcome
from paceline.report.plain import SCHEMA, place, rounded
from paceline.rules.finding import Finding
from paceline.study.arm import Arm


def _some(value: object, *names: str) -> Json:
    return {name: getattr(value, name, None) for name in names}


def idle(account: Account) -> list[Json]:
    """Of a trace's own account."""
    rows = gpu.idle_rows(account)
    return [{"where": place(one.where), "ms": one.ms, "share": one.share, "reason": gpu.detail(one)} for one in rows]


def _gpu(outcome: Outcome) -> Json | None:
    if (use := gpu_use(outcome.recording)) is None:
        return None
    if (trace := outcome.trace) is None or trace.shares is None:
        return serial.fields_of(use) | dict.fromkeys(("copy_share", "exposed_communication_share", "idle"))
    return serial.fields_of(use) | serial.fields_of(trace.shares) | {"idle": idle(trace.account)}


def build(outcome: Outcome, study: str) -> Json:
    verdict, recording = outcome.verdict, outcome.recording
    no_sign_of, not_measured = diagnosing.other_causes(outcome.other_causes)
    document = {
        "schema": SCHEMA,
        "command": outcome.command,
        "study": study,
        "workload": outcome.workload,
        "verdict": terminal.headline(outcome)[0],
        **_some(verdict, "steps", "step_ms", "onset_step", "slowdown", "shape", "rate", "trainings", "phases"),
        "bound": outcome.account.bound,
        "account": [_row(row) for row in outcome.account.rows],
        "layers": outcome.account.layers,
        "more_work": verdict.more_work and terminal.describe_more_work(verdict.more_work),
        "lines": [_line_time(line, compared=verdict.changes) for line in outcome.lines],
        "findings": [_finding(finding) for finding in outcome.findings],
        "no_sign_of": no_sign_of,
        "not_measured": not_measured,
        "arms": [_arm(arm) for arm in outcome.arms],
        "gpu": _gpu(outcome),
        "runs": outcome.runs,
        "settings": {"asked": outcome.asked, "in_effect": recording.effect},
        "environment": serial.fields_of(recording.info.machine)
        | _some(recording.process, "versions", "pools", "interop_threads", "thread_variables", "niceness")
        | {"script_sha256": outcome.described and outcome.described.sha256, **_some(outcome.described, "git_commit")},
        "notes": outcome.notes,
    }
    if outcome.command == "run":
        document |= _some(outcome, "exit_code", "notices")
    if outcome.command in ("run", "diagnose", "fix"):
        job = outcome.job
        document |= {"ranks": job.ranks if job else [], "straggler": job and job.straggler and job.straggler.rank}
        document |= _some(job and job.compared, "communication_share", "waiting_share")
    if outcome.command == "compare":
        document |= _some(outcome, "exit_code", "headroom", "check")
        document["statements"] = [_moved(one) for one in outcome.moved]
    if outcome.command in ("fix", "tune"):
        document["patch_file"] = outcome.patch and outcome.patch.path
        document |= {
            "apply_with": outcome.patch and outcome.patch.apply_with,
            "patch": outcome.patch and str(outcome.patch.diff),
        }
    if (fixed := outcome.fixed) is not None:
        document |= {
            "speedup": outcome.patch and outcome.patch.speedup,
            "changes": [_change(one) for one in fixed.changes],
            "tried": [_change(left.test) | {"reason": fixing.why_left_out(left)} for left in fixed.left_out],
            "remaining": [_finding(one) for one in fixed.remaining],
            "try_with": fixed.try_with,
        }
    if (tuning := outcome.tuning) is not None:
        document |= _some(tuning, "best", "settings_file", "importance", "changes_arithmetic", "code", "loss_tolerance")
        document |= _some(tuning.search, "space", "left_out") | {"optuna_study": tuning.search.name}
        document |= {"speedup": tuning.speedup if tuning.best else None, "trials": len(tuning.trials)}
        document["trial_results"] = [_trial(trial) for trial in tuning.trials]
    if (arm := outcome.headline) is not None:  # of `retrain`: across retrainings, as for its arms
        document |= {"shape": arm.shape, "slowdown": arm.slowdown, "restarts": outcome.restarts}
        document["onset_step"] = verdict.onset_step if arm.shape and arm.shape.changes else None
    return rounded(document)


def _row(row: Row) -> Json:
    return {"where": place(row.where), **_some(row, "kind", "ms", "share"), "detail": accounting.detail(row)}


def _finding(finding: Finding) -> Json:
    return {
        **_some(finding, "cause", "status"),
        "where": place(finding.hypothesis.where),
        **_some(finding.proof if finding.proof and finding.proof.counts else None, "speedup", "same_result"),
        "evidence": diagnosing.evidence_of(finding),
        **_some(finding, "fix", "lost_share", "small_gain", "ceiling"),
        "settings": finding.intervention.settings if finding.intervention else {},
        "rank": finding.hypothesis.rank,
    }


def _change(tested: PatchTest) -> Json:
    return {
        "where": place(tested.patch.where),
        **_some(tested.patch, "cause", "summary"),
        "tier": tested.check.tier,
        **_some(tested, "speedup", "pays_from_step"),
        "checked": tested.check.tier and fixing.what_was_checked(tested.check),
        "differs": fixing.what_differs(tested),
    }


def _moved(moved: StatementChange) -> Json:
    return {"where": place(moved.where), "was": place(moved.was), **_some(moved, "arm", "ms_before", "ms")}


def _trial(trial: Trial) -> Json:
    named = {"settings": trial.change, "speedup": trial.speedup or None, "reason": reason_for(trial)}
    return _some(trial, "number", "state", "rate", "node") | named


def _line_time(line: LineTime, *, compared: bool) -> Json:
    return {
        "where": place(line.where),
        "place": line.place,
        "call": line.call,
        "ms_per_step": line.slow_ms,
        "ms_per_step_before": line.fast_ms if compared else None,
        "share": line.share,
    }


def _arm(arm: Arm) -> Json:
    fields = serial.fields_of(arm)
    del fields["curves"], fields["step_curve"]
    whole = arm.whole_curves
    fields["rate_by_retraining"] = np.median(whole, axis=0).tolist() if whole and arm.rate else None
    return fields
