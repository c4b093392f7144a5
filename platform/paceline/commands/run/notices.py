"""The notices that `run` gives while the training is still going."""

from paceline.commands.run.slowdowns import Slowed, Stuck
from paceline.core.units import duration
from paceline.core.values import Location
from paceline.report import hints
from paceline.report.shapes import describe_shape
from paceline.report.words import cut, printable
from paceline.rules.hypothesis import Hypothesis
from paceline.storage.study import Notice, Study

_MAX_STATEMENT_WIDTH = 70


def notice_for(study: Study, found: Slowed | Stuck) -> Notice:
    """Put a slowdown or a stall into words."""
    if isinstance(found, Stuck):
        return _stuck_notice(study, found)
    return _slowdown_notice(study, found)


def _stuck_notice(study: Study, stuck: Stuck) -> Notice:
    text = f"{study.plan.title} has made no step for {duration(stuck.seconds)}, since step {stuck.step:,}."
    where = None
    if stuck.where is not None:
        where = str(stuck.where)
        text += f" It stands at {where}: {_quoted_statement(stuck.where)}."
    return Notice(shape="stuck", step=stuck.step, cause=None, where=where, text=printable(text))


def _slowdown_notice(study: Study, slowed: Slowed) -> Notice:
    verdict = slowed.evidence.verdict
    cause, where, blame = None, None, "No line can be named yet."
    if slowed.finding is not None:
        hypothesis = slowed.finding.hypothesis
        cause, blame = slowed.finding.cause, _describe_suspect(hypothesis)
        if hypothesis.where is not None:
            where = str(hypothesis.where)
    shape = describe_shape(study.plan.title, verdict)
    text = f"{shape} {blame} `{hints.on_study('report', study)}` says more while it runs."
    return Notice(
        shape=str(verdict.shape), step=verdict.onset_step or 0, cause=cause, where=where, text=printable(text)
    )


def _describe_suspect(hypothesis: Hypothesis) -> str:
    if hypothesis.where is None:
        return f"No line can be named yet. {hypothesis.summary}"
    on_rank = "" if hypothesis.rank is None else f", on rank {hypothesis.rank}"
    return f"Look at {hypothesis.where}{on_rank}: {_quoted_statement(hypothesis.where)}. {hypothesis.summary}"


def _quoted_statement(where: Location) -> str:
    return f"`{cut(where.text, _MAX_STATEMENT_WIDTH)}`"
