"""A short result to paste into a forum or a bug report."""

import re

from paceline import __version__
from paceline.commands.compare import sections as comparing
from paceline.commands.diagnose import sections as diagnosing
from paceline.commands.fix import sections as fixing
from paceline.report import accounting, terminal
from paceline.report.outcome import Outcome
from paceline.report.plain import fence_for
from paceline.report.words import printable
from paceline.rules.finding import FindingStatus


def text(plain: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~@$])", r"\\\1", printable(plain).replace("\n", " "))


def _code(lines: list[str], indent: str = "") -> list[str]:
    fence = fence_for(" ".join(lines))
    return [indent + printable(line).replace("\n", " ") for line in (fence, *lines, fence)]


def table(rows: list[list[str]]) -> list[str]:
    lines = ["| " + " | ".join(map(text, row)) + " |" for row in rows]
    return [lines[0], "|" + " --- |" * len(rows[0]), *lines[1:]]


def render(outcome: Outcome) -> str:
    first, *rest = terminal.headline(outcome)
    lines = [f"**{text(first)}**", *(["", text(" ".join(rest))] if rest else [])]
    if terminal.has_account(outcome):
        heading = ["time", "share", "kind", "where", "statement", ""]
        lines += [
            "",
            text(accounting.lead(outcome.account)),
            "",
            *table([heading, *accounting.rows(outcome.account, 70)]),
        ]
    for change in outcome.fixed.changes if outcome.fixed else ():
        lines += ["", f"- **Proven:** {text(fixing.title_of(change))}: {text(fixing.about(change))}"]
    if outcome.patch is not None:
        fence, *diff = _code(str(outcome.patch.diff).expandtabs(4).splitlines())
        lines += ["", fence + "diff", *diff]
    for left in outcome.fixed.left_out if outcome.fixed else ():
        lines += ["", f"- **Left out:** {text(fixing.title_of(left.test))}: {text(fixing.why_left_out(left))}."]
    for finding in terminal.shown_findings(outcome):
        lines += ["", f"- **{diagnosing.label(finding).capitalize()}:** {text(diagnosing.evidence_of(finding))}"]
        if finding.status != FindingStatus.RULED_OUT:
            lines += _code([f"{where}  {where.text}"], "  ") if (where := finding.hypothesis.where) else []
            lines.append(f"  Fix: {text(finding.fix)}")
    if outcome.tuning is not None and outcome.tuning.code and not outcome.patch:
        lines += ["", *_code(list(outcome.tuning.code))]
    elif outcome.arms:
        lines += ["", *table(comparing.arm_rows(outcome.arms))]
    if moved := comparing.moved_rows(outcome, 70):
        lines += ["", *table([["where", "ms a step", "statement"], *moved])]
    if notes := [*terminal.what_next(outcome), *terminal.notes(outcome)]:
        lines += ["", text(" ".join(notes))]
    return "\n".join([*lines, "", text(f"{describe_environment(outcome)}; Paceline {__version__}."), ""])


def describe_environment(outcome: Outcome) -> str:
    machine, versions = outcome.recording.info.machine, outcome.recording.process.versions or {}
    parts = [machine.cpu and f"{machine.cpu}, {machine.cpus} CPUs", *(gpu.name for gpu in machine.gpus)]
    parts += [f"{name} {versions[name]}" for name in ("python", "torch") if name in versions]
    return "; ".join(filter(None, [*parts, machine.system]))
