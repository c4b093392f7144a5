"""A reduce or a barrier in every step that the update does not need, as for logging."""

import math

from paceline.analysis.evidence import Evidence
from paceline.core.change import Experiment
from paceline.core.units import ms
from paceline.probe.experiments import ONCE_IN
from paceline.probe.instruments.collectives import BUFFERS, GRADIENTS, Collectives
from paceline.rules.cause import Hypothesis, Intervention, JobCause

_OF_THE_MODEL = ("torch.nn", "torch._tensor", "torch.autograd", "torch.optim", "torch.distributed.fsdp")


class FrequentCollective(JobCause):
    title = "a needless collective"
    instrument = Collectives
    within = ("exposed_communication", "side_work", "costly_line", "blocking_call", "tiny_operations")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        job, found = evidence.job, {}
        for exchange in job.compared.exchanges if job else ():
            one, share = exchange.collective, exchange.ms / evidence.account.step_ms
            if one is None or not one.lines or one.operation in (GRADIENTS, BUFFERS):
                continue
            if share < evidence.policy.worth_testing or (one.call or "").startswith(_OF_THE_MODEL):
                continue
            where, barrier = one.lines[-1], "barrier" in one.operation
            summary = f"This {one.operation} takes {ms(exchange.ms)} a step with no rank late, {share:.0%} of the time."
            fix = "Sum up on each rank, and reduce only in the steps that log the result, in one tensor."
            fix = "Remove it: the exchange of the gradients keeps the ranks in step." if barrier else fix
            edits = (evidence.edit(Experiment.THIN, where),)
            found[where] = Hypothesis(
                summary,
                fix,
                where,
                (Intervention({}, f"With it done once in {ONCE_IN} times", edits=edits),),
                key=str(where),
                share=share,
                constant=True,
                explains=True,
                lines=frozenset([where]),
                wall_steps=0,
                # Before an update it may well be the gradients that are reduced by hand.
                speculative=not (barrier or one.between_steps),
                located_from=evidence.policy.locating_share if barrier else math.inf,
            )
        return list(found.values())
