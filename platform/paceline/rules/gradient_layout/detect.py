"""A dense gradient that is nearly all zeros, or a sparse one that costs more than a dense one would."""

from paceline.analysis.evidence import Evidence
from paceline.core.units import ms
from paceline.probe.instruments.weights import Table, Weights
from paceline.rules.cause import Cause, Hypothesis, Intervention
from paceline.rules.gradient_layout.runtime import FEW_ROWS

_LOOK_UPS = ("embedding", "embedding_bag", "__getitem__", "index_select")


class GradientLayout(Cause):
    title = "a wasteful gradient layout"
    instrument = Weights
    within = ("growing_work",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        trained, account = evidence.owners.trained, evidence.account
        tables = [one for one in trained.tables if one.touched is not None]
        dense = [one for one in tables if not one.sparse and (one.touched or 0) < FEW_ROWS * one.rows]
        sparse = [one for one in tables if one.sparse and (one.touched or 0) > one.rows]
        look_ups = [one for one in evidence.owners.work if one.operation in _LOOK_UPS and one.nodes]
        if not (dense or sparse) or not look_ups:
            return []
        table: Table = max(dense or sparse, key=lambda one: one.share)
        backward = sum(one.backward_seconds for one in look_ups) / sum(
            one.backward_seconds for one in evidence.owners.work
        )
        passes = [sum(row.passes.get(name, 0) for row in account.rows) for name in ("backward", "optimizer")]
        updates = sum(row.passes.get("optimizer", 0) for row in account.rows if row.kind == "model")
        cost = backward * passes[0] + (updates * sum(one.share for one in dense) if dense else passes[1])
        if (share := cost / account.step_ms) < evidence.policy.locating_share:
            return []
        time = f"Making and applying it takes {ms(cost)} a step, {share:.0%} of the time."
        by_module = any(one.operation.startswith("embedding") for one in look_ups)
        if dense:
            summary = (
                f"This weight's gradient is dense, though only {table.touched:,} "
                f"of its {table.rows:,} rows are not zero. {time}"
            )
            fix = "Pass sparse=True." if by_module else "Look its rows up with F.embedding(rows, weight, sparse=True)."
            if not trained.takes_sparse:
                fix += f" {trained.optimizer} as it is refuses that: give this weight to SparseAdam or plain SGD."
            testable = by_module and trained.takes_sparse
        else:
            summary = (
                f"This weight's gradient is sparse, with {table.touched:,} entries for {table.rows:,} rows. {time}"
            )
            fix, testable = "Remove sparse=True.", trained.optimizer != "SparseAdam"
            fix += "" if testable else " Then use Adam in place of SparseAdam."
        layout = "sparse" if dense else "dense"
        interventions = (Intervention({"embedding_gradients": layout}, f"With a {layout} gradient"),) * testable
        lines = frozenset(filter(None, [table.site, *(one.where for one in look_ups)]))
        where = table.site or look_ups[0].where
        return [Hypothesis(summary, fix, where, interventions, share=share, constant=True, lines=lines)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.owners.work else "no step was inspected"
