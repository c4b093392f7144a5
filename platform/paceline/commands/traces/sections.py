"""The report on profiler traces."""

from paceline import __version__
from paceline.analysis.trace.account import TraceRow
from paceline.analysis.trace.evidence import DeviceShares, TraceEvidence
from paceline.commands.traces.summary import TraceSet, TraceSummary
from paceline.core import serial
from paceline.core.serial import Json
from paceline.core.units import ms
from paceline.report import accounting, findings, gpu
from paceline.report.plain import pick, place
from paceline.report.sections import (
    Column,
    FindingBlock,
    Footer,
    Heading,
    Headline,
    Medium,
    Notes,
    Report,
    Section,
    Table,
)
from paceline.report.words import VISIBLE_SHARE, counted, cut, listed, phase_shares
from paceline.rules.finding import Finding

_SCHEDULE = "schedule=torch.profiler.schedule(wait=5, warmup=2, active=5), and call the profiler's step() in the loop"
_TITLES = ("trace", "step", "data wait", "GPU busy", "copies", "only communication", "top finding")
_FUNCTION_WIDTH = 40


def build_report(given: TraceSet) -> Report:
    lead = given.lead
    verdict, *details = _headline(lead)
    notes = _notes(given)
    sections: list[Section] = [Headline(verdict, details)]
    if len(given.traces) > 1:
        rows = [_trace_cells(trace, as_rank=given.are_ranks) for trace in given.traces]
        sections.append(Table([Column(title) for title in _TITLES], rows))
    sections += [*lead.picture, *_account_sections(lead), *map(_finding_block, lead.findings)]
    if notes:
        sections += [Heading("Notes", media=Medium.HTML), Notes(notes, wrap=True)]
    sections.append(Footer(f"Paceline {__version__}."))
    fields = {
        "command": "report",
        "verdict": verdict,
        **_trace_fields(lead),
        **pick(given, "straggler", "waiting_share"),
        "notes": notes,
        "traces": [_trace_fields(trace) for trace in given.traces],
    }
    return Report(lead.file, sections, fields, kicker="Paceline report · a profiler trace")


def _headline(trace: TraceSummary) -> list[str]:
    name = trace.file
    if trace.rank is not None:
        name += f" (rank {trace.rank} of {trace.world_size})"
    pace = f"{counted(trace.steps, 'step')}, on average of {ms(trace.step_ms)}" if trace.step_ms else "no marked steps"
    if trace.shares:
        lines = [
            f"{name} has {pace}, and its GPU is idle {trace.shares.idle_share:.0%} of the time.",
            f"The {trace.gpu_name or 'GPU'} {_describe_use(trace.shares)} of the time.",
        ]
    else:
        lines = [f"{name} has {pace}."]
    if phases := phase_shares(trace.phases):
        lines.append(f"The host's time: {phases}.")
    return lines


def _describe_use(shares: DeviceShares) -> str:
    parts = [f"is busy {shares.busy_share:.0%}"]
    if shares.copy_share >= VISIBLE_SHARE:
        parts.append(f"copies {shares.copy_share:.0%}")
    if shares.exposed_communication_share >= VISIBLE_SHARE:
        parts.append(f"does nothing but communicate {shares.exposed_communication_share:.0%}")
    return listed(parts)


def _trace_cells(trace: TraceSummary, *, as_rank: bool) -> list[str]:
    gpu_shares = pick(trace.shares, "busy_share", "copy_share", "exposed_communication_share")
    shares = [trace.phases["data"], *gpu_shares.values()]
    return [
        f"rank {trace.rank}" if as_rank else trace.file,
        ms(trace.step_ms) if trace.step_ms else "-",
        *("-" if share is None else f"{share:.0%}" for share in shares),
        trace.findings[0].cause if trace.findings else "-",
    ]


def _account_sections(trace: TraceSummary) -> list[Section]:
    """A trace holds no source, so the column of statements is empty, and the function follows the detail."""
    shown = accounting.largest_rows(trace.account)
    cells = []
    for row in shown:
        assert isinstance(row, TraceRow)
        detail = _detail(row, trace)
        if row.where and row.where.text:
            detail += f"; {cut(row.where.text, _FUNCTION_WIDTH)}"
        cells.append([*accounting.leading_cells(row), "", detail])
    if rest := accounting.rest_cells(trace.account, len(shown)):
        *leading, name = rest
        cells.append([*leading, "", name])
    subject = "The average step" if trace.steps else "The whole trace"
    return accounting.table_sections(accounting.lead(trace.account, subject), cells)


def _detail(row: TraceRow, trace: TraceSummary) -> str:
    return gpu.detail(row, on_device=trace.shares is not None)


def _finding_block(finding: Finding[None]) -> FindingBlock:
    return FindingBlock(
        finding.status,
        findings.on_rank(finding.hypothesis),
        status=finding.status,
        statement=findings.statement_of(finding.hypothesis),
        evidence=findings.describe_ceiling(finding.ceiling) if finding.ceiling else "",
        fix=finding.hypothesis.fix,
    )


def _notes(given: TraceSet) -> list[str]:
    lead = given.lead
    notes = []
    if given.are_ranks:
        notes.append("This is the rank, of those given, that waits least for the others.")
    if given.waiting_share is not None:
        verdict = "None of them straggles." if given.straggler is None else f"So rank {lead.rank} straggles."
        notes.append(f"The others stay in collectives for {given.waiting_share:.0%} of a step longer. {verdict}")
    if lead.findings:
        notes.append("Nothing was run, so no gain is measured.")
    notes += [finding.rule.trace_caveat for finding in lead.findings if finding.rule.trace_caveat]
    return [*notes, *lead.notes]


def on_trace(trace: TraceEvidence) -> list[str]:
    """Return the notes on what a trace lacks, and how to record a better one."""
    return [*_on_steps(trace), *_on_content(trace)]


def _on_steps(trace: TraceEvidence) -> list[str]:
    steps = trace.steps
    notes = []
    if not steps.count:
        notes.append(
            "It marks no steps, so these figures are of the whole trace, start-up included, and no cause is named. "
            f"Record with {_SCHEDULE}."
        )
    if steps.by_updates:
        notes.append("It has no step markers, so a step is taken from one optimizer update to the next.")
    if steps.cut_off:
        notes.append("Its last step was cut off, and is left out of the figures.")
    if steps.count and trace.step_count == 1:
        notes.append(f"One step may be all warm-up. Record with {_SCHEDULE}.")
    return notes


def _on_content(trace: TraceEvidence) -> list[str]:
    notes = []
    if not trace.has_stacks:
        notes.append(
            "It has no stacks, so operators are named in place of lines. Pass with_stack=True to the profiler; "
            "that slows the host, so the GPU will seem more idle."
        )
    elif len(trace.timeline.functions):
        notes.append(
            "Its stacks give the line at which a function begins, not the statement in it. "
            "Recording them slows the host."
        )
    if not trace.device:
        notes.append("It holds no work on a GPU. If there was some, add ProfilerActivity.CUDA to the activities.")
    if trace.timeline.operators.empty:
        notes.append("It holds no operators. Add ProfilerActivity.CPU to the activities.")
    others = [f"{number} is busy {share:.0%}" for number, share in trace.busy_shares.items() if number != trace.number]
    if others:
        notes.append(f"The figures are of the busiest GPU, {trace.number}. Of the others, {', '.join(others)}.")
    return notes


def _trace_fields(trace: TraceSummary) -> Json:
    gpu_fields = None
    if trace.shares:
        gpu_fields = {"name": trace.gpu_name, **serial.fields_of(trace.shares), "idle": gpu.idle_fields(trace.account)}
    return {
        "workload": trace.file,
        **pick(trace, "rank", "steps", "step_ms", "phases"),
        "bound": trace.account.bound,
        "gpu": gpu_fields,
        "account": [_row_fields(row, trace) for row in trace.account.rows if isinstance(row, TraceRow)],
        "findings": [_finding_fields(finding, trace.rank) for finding in trace.findings],
    }


def _row_fields(row: TraceRow, trace: TraceSummary) -> Json:
    return {"where": place(row.where), **pick(row, "ms", "share"), "detail": _detail(row, trace), "kind": row.kind}


def _finding_fields(finding: Finding[None], rank: int | None) -> Json:
    hypothesis = finding.hypothesis
    return {
        **pick(finding, "cause", "status"),
        "where": place(hypothesis.where),
        "evidence": hypothesis.summary,
        "fix": hypothesis.fix,
        "lost_share": hypothesis.share,
        "ceiling": finding.ceiling,
        "speedup": None,
        "rank": rank,
    }
