"""What `run` says while the training is still going."""

from paceline.commands.run.slowdowns import Slowed, Stuck
from paceline.core.units import duration
from paceline.report import hints
from paceline.report.terminal import describe_shape
from paceline.report.words import cut, printable
from paceline.storage.study import Notice, Study


def worded(study: Study, found: Slowed | Stuck) -> Notice:
    name = study.plan.title
    if isinstance(found, Stuck):
        shape, step, cause, where = "stuck", found.step, None, found.where
        text = f"{name} has made no step for {duration(found.seconds)}, since step {step:,}."
        text += f" It stands at {where}: `{cut(where.text, 70)}`." if where else ""
    else:
        verdict, finding = found.evidence.verdict, found.finding
        shape, step, cause = str(verdict.shape), verdict.onset_step or 0, finding.cause if finding else None
        where, text = finding.hypothesis.where if finding else None, describe_shape(name, verdict)
        if finding and where:
            rank = "" if finding.hypothesis.rank is None else f", on rank {finding.hypothesis.rank}"
            text += f" Look at {where}{rank}: `{cut(where.text, 70)}`. {finding.hypothesis.summary}"
        else:
            text += " No line can be named yet." + (f" {finding.hypothesis.summary}" if finding else "")
        text += f" `{hints.on_study('report', study)}` says more while it runs."
    return Notice(shape=shape, step=step, cause=cause, where=str(where) if where else None, text=printable(text))
