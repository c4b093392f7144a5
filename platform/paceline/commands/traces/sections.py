"""What profiler traces show, as text, Markdown, a page and JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline import __version__
from paceline.analysis.account import Account
from paceline.analysis.trace.account import TraceRow
from paceline.analysis.trace.evidence import DeviceShares, TraceEvidence
from paceline.core import serial
from paceline.core.policy import POLICY
from paceline.core.serial import Json
from paceline.core.units import ms, number
from paceline.report import accounting, document, gpu, lanes, markdown, page, plain, terminal
from paceline.report.words import counted, listed, phase_name, printable, table
from paceline.rules.detection import suspects_in_trace
from paceline.rules.finding import Finding
from paceline.rules.ranking import ranked_in_trace

_SCHEDULE = "schedule=torch.profiler.schedule(wait=5, warmup=2, active=5), and call the profiler's step() in the loop"


@dataclass(frozen=True, kw_only=True)
class Read:
    """All that is shown of one trace. Its events, which can take gigabytes, are not kept."""

    file: str
    rank: int | None
    world_size: int | None
    steps: int
    step_ms: float | None
    phases: dict[str, float | None]
    gpu_name: str | None
    shares: DeviceShares | None
    account: Account
    findings: Sequence[Finding[None]]
    notes: Sequence[str]
    lanes: lanes.Lanes


def _notes(trace: TraceEvidence) -> list[str]:
    steps, others = trace.steps, {n: share for n, share in trace.busy_shares.items() if n != trace.number}
    notes = {
        "It marks no steps, so these figures are of the whole trace, start-up included, and no cause is named. "
        f"Record with {_SCHEDULE}.": not steps.count,
        "It has no step markers, so a step is taken from one optimizer update to the next.": steps.by_updates,
        "Its last step was cut off, and is left out of the figures.": steps.cut_off,
        f"One step may be all warm-up. Record with {_SCHEDULE}.": steps.count and trace.step_count == 1,
        "It has no stacks, so operators are named in place of lines. Pass with_stack=True to the profiler; "
        "that slows the host, so the GPU will seem more idle.": not trace.has_stacks,
        "Its stacks give the line at which a function begins, not the statement in it. Recording them slows the "
        "host.": trace.has_stacks and len(trace.timeline.functions),
        "It holds no work on a GPU. If there was some, add ProfilerActivity.CUDA to the activities.": not trace.device,
        "It holds no operators. Add ProfilerActivity.CPU to the activities.": trace.timeline.operators.empty,
        f"The figures are of the busiest GPU, {trace.number}. Of the others, "
        + ", ".join(f"{n} is busy {share:.0%}" for n, share in others.items())
        + ".": others,
    }
    return [note for note, applies in notes.items() if applies]


def summed_up(trace: TraceEvidence) -> Read:
    return Read(
        file=trace.timeline.name,
        rank=trace.timeline.rank if trace.timeline.world_size else None,
        world_size=trace.timeline.world_size,
        steps=trace.steps.count,
        step_ms=trace.step_ms if trace.steps.count else None,
        phases=trace.phases,
        gpu_name=trace.device.name if trace.device else None,
        shares=trace.shares,
        account=trace.account,
        findings=ranked_in_trace(suspects_in_trace(trace)),
        notes=_notes(trace),
        lanes=lanes.of_a_usual_step(trace),
    )


def _detail(row: TraceRow, one: Read) -> str:
    return gpu.detail(row, on_device=one.shares is not None)


def _rows(one: Read) -> list[TraceRow]:
    return [row for row in one.account.rows if isinstance(row, TraceRow)]


class TraceReport:
    """Of ranks, it leads with the one that waits least for the others. Of other traces, with the first."""

    def __init__(self, traces: Sequence[Read]) -> None:
        ranks = {one.rank for one in traces}
        self._are_ranks = len(ranks) == len(traces) > 1 and None not in ranks
        self._are_ranks &= len({one.world_size for one in traces}) == 1
        self._all = sorted(traces, key=lambda one: one.rank or 0) if self._are_ranks else traces
        waits = [one.shares.exposed_communication_share if one.shares and self._are_ranks else 1 for one in self._all]
        self.lead = self._all[waits.index(min(waits))]

    def _late_share(self) -> float | None:
        """A rank's kernel for a collective runs until the last rank has come to it."""
        shares = [one.shares.exposed_communication_share for one in self._all if one.shares]
        whole = self._are_ranks and len(shares) == len(self._all)
        return float(np.quantile(shares, 0.75, method="higher")) - min(shares) if whole else None

    @property
    def straggler(self) -> int | None:
        return self.lead.rank if (self._late_share() or 0) >= POLICY.straggler_share else None

    def _headline(self) -> list[str]:
        one = self.lead
        name = one.file + (f" (rank {one.rank} of {one.world_size})" if one.rank is not None else "")
        pace = f"{counted(one.steps, 'step')}, on average of {ms(one.step_ms)}" if one.step_ms else "no marked steps"
        lines = [f"{name} has {pace}."]
        if shares := one.shares:
            lines[0] = f"{name} has {pace}, and its GPU is idle {shares.idle_share:.0%} of the time."
            parts = [f"is busy {shares.busy_share:.0%}"]
            parts += [f"copies {shares.copy_share:.0%}"] * (shares.copy_share >= 0.005)
            exposed = shares.exposed_communication_share
            parts += [f"does nothing but communicate {exposed:.0%}"] * (exposed >= 0.005)
            lines.append(f"The {one.gpu_name or 'GPU'} {listed(parts)} of the time.")
        phases = [f"{phase_name(name)} {share:.0%}" for name, share in one.phases.items() if share and share >= 0.005]
        return lines + [f"The host's time: {', '.join(phases)}."] * bool(phases)

    def _account(self) -> tuple[str, list[list[str]]]:
        one = self.lead
        cells = accounting.rows(one.account, 40, lambda row: _detail(row, one))  # type: ignore[arg-type]
        # A trace holds no source, so the function stands in for the statement.
        cells = [[*row[:4], "", row[4] if not row[2] else row[5] + f"; {row[4]}" * bool(row[4])] for row in cells]
        lead = accounting.lead(one.account)
        return lead if one.steps else lead.replace("The average step", "The whole trace"), cells

    def _table(self) -> list[list[str]]:
        def cells(one: Read) -> list[str]:
            names = ("busy_share", "copy_share", "exposed_communication_share")
            shares = [one.phases["data"], *(getattr(one.shares, name, None) for name in names)]
            return [
                f"rank {one.rank}" if self._are_ranks else one.file,
                ms(one.step_ms) if one.step_ms else "-",
                *("-" if share is None else f"{share:.0%}" for share in shares),
                one.findings[0].cause if one.findings else "-",
            ]

        heading = ["trace", "step", "data wait", "GPU busy", "copies", "only communication", "top finding"]
        return [heading, *map(cells, self._all)] if len(self._all) > 1 else []

    def _notes(self) -> list[str]:
        notes = ["This is the rank, of those given, that waits least for the others."] * self._are_ranks
        if self._are_ranks and (late := self._late_share()) is not None:
            verdict = (
                f"So rank {self.lead.rank} straggles." if self.straggler is not None else "None of them straggles."
            )
            notes.append(f"The others stay in collectives for {late:.0%} of a step longer. {verdict}")
        notes += ["Nothing was run, so no gain is measured."] * bool(self.lead.findings)
        notes += [finding.rule.trace_caveat for finding in self.lead.findings if finding.rule.trace_caveat]
        return [*notes, *self.lead.notes]

    def __str__(self) -> str:
        lead, cells = self._account()
        lines = [*self._headline(), *(["", *table(self._table())] if self._table() else [])]
        lines += ["", lead, "", *plain.aligned(cells)]
        for one in self.lead.findings:
            lines += terminal.finding_lines(one.status, one.hypothesis, _ceiling(one), one.hypothesis.fix)
        return printable("\n".join([*lines, "", *(line for one in self._notes() for line in terminal.wrapped(one))]))

    def to_markdown(self) -> str:
        (first, *rest), (lead, cells) = self._headline(), self._account()
        lines = [f"**{markdown.text(first)}**", "", markdown.text(" ".join(rest))]
        lines += ["", *markdown.table(self._table())] if self._table() else []
        lines += ["", markdown.text(lead), "", *markdown.table([["time", "share", "kind", "where", "", ""], *cells])]
        for one in self.lead.findings:
            said = [one.hypothesis.summary, _ceiling(one), f"At {one.hypothesis.where}." * bool(one.hypothesis.where)]
            lines += ["", f"- **{one.status.capitalize()}:** {markdown.text(' '.join(filter(None, said)))}"]
            lines.append(f"  Fix: {markdown.text(one.hypothesis.fix)}")
        return "\n".join([*lines, "", markdown.text(" ".join([*self._notes(), f"Paceline {__version__}."])), ""])

    def to_html(self) -> str:
        lead, cells = self._account()
        return page.fill(
            "trace.html",
            trace=self.lead,
            headline=self._headline(),
            traces=self._table(),
            account_lead=lead,
            account=cells,
            ceiling=_ceiling,
            notes=self._notes(),
            footer=f"Paceline {__version__}",
        )

    def to_dict(self) -> Json:
        return plain.rounded(
            {"schema": plain.SCHEMA, "command": "report", "verdict": self._headline()[0]}
            | _document(self.lead)
            | {"straggler": self.straggler, "waiting_share": self._late_share()}
            | {"notes": self._notes(), "traces": list(map(_document, self._all))}
        )

    def save_json(self, path: str) -> None:
        plain.save(self.to_dict(), path, "Give --json another file.")


def _ceiling(finding: Finding[None]) -> str:
    return f"Without that time it would be at most {number(finding.ceiling)}x as fast." if finding.ceiling else ""


def _document(one: Read) -> Json:
    def row(own: TraceRow) -> Json:
        place = plain.place(own.where)
        return {"where": place, "ms": own.ms, "share": own.share, "detail": _detail(own, one), "kind": own.kind}

    return {
        "workload": one.file,
        "rank": one.rank,
        "steps": one.steps,
        "step_ms": one.step_ms,
        "phases": one.phases,
        "bound": one.account.bound,
        "gpu": one.shares
        and {"name": one.gpu_name, **serial.fields_of(one.shares), "idle": document.idle(one.account)},
        "account": list(map(row, _rows(one))),
        "findings": [
            {
                "cause": own.cause,
                "status": own.status,
                "where": plain.place(own.hypothesis.where),
                "evidence": own.hypothesis.summary,
                "fix": own.hypothesis.fix,
                "lost_share": own.hypothesis.share,
                "ceiling": own.ceiling,
                "speedup": None,
                "rank": one.rank,
            }
            for own in one.findings
        ],
    }
