"""Positions in a batch of sequences that carry nothing, and are computed all the same."""

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.events import Inspected
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.probe.instruments.sequences import Packed, Padded, Sequences
from paceline.rules.cause import Cause, Hypothesis, Intervention

_MOSTLY = 0.6  # sequences of mixed lengths come to this without any fault


class Padding(Cause):
    title = "padding"
    instrument = Sequences

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        batches, inspected = evidence.events(Padded), sum(bool(one.work) for one in evidence.events(Inspected))
        if len(batches) <= inspected / 2 or evidence.events(Packed):
            return []
        length, mean, longest = np.mean([(one.length, one.mean, one.longest) for one in batches], axis=0)
        model = [row for row in evidence.account.rows if row.kind == Kind.MODEL]
        passes = sum(row.ms - row.passes.get("optimizer", 0) for row in model) / evidence.account.step_ms
        if (empty := 1 - mean / length) <= _MOSTLY or empty * passes < evidence.policy.worth_testing:
            return []
        summary = (
            f"{empty:.0%} of the positions are padding: sequences of {mean:,.0f} on average "
            f"are padded to {length:,.0f}. "
            f"The model's arithmetic on them is about {empty * passes:.0%} of the time."
        )
        fix = "Batch sequences of like length together: sort or bucket them, or pass group_by_length=True."
        interventions = []
        if longest < 0.8 * length:
            fix = (
                f"Pad each batch only to its longest sequence, about {longest:,.0f}: in the collate function, "
                "with pad_sequence or DataCollatorWithPadding."
            )
            label = "With each batch cut to its longest sequence"
            interventions += [Intervention({"trim_padding": True}, label, decisive=False, other_data=True)] * batches[
                -1
            ].masked
        where = batches[-1].site or next((one.site for one in evidence.events(TrainingLoader)), None)
        return [Hypothesis(summary, fix, where, tuple(interventions), share=float(empty * passes), constant=True)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.owners.work else "no step was inspected"
