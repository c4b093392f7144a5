"""The training waits for its next batch."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.probe.instruments.loaders import Loaders, TrainingLoader
from paceline.rules.cause import Cause, Hypothesis, Intervention, context_of
from paceline.storage.recording.profile import Place

_LIMITING = 0.5  # from this share of the time, loading is what limits the training
_MOST_WORKERS = 8


class DataLoading(Cause):
    title = "slow loading"
    instrument = Loaders
    within = ("costly_line", "straggler")
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        verdict, steps = evidence.verdict, evidence.recording.steps
        # A wait that only grows, or only stalls, has a line of its own under the causes for those.
        normal = verdict.fast if verdict.changes else verdict.judged
        usual = steps["data"][normal].sum() / steps["seconds"][normal].sum()
        share = steps["data"][verdict.judged].sum() / steps["seconds"][verdict.judged].sum()
        # A loader's own `__iter__` does its work around torch's, where no setting reaches it.
        around = (verdict.phases["data"] or 0) - share > _LIMITING / 2
        usual, share = (verdict.phases["data"] or 0.0,) * 2 if around else (usual, share)
        readings = evidence.events(TrainingLoader)
        if not min(usual, share) >= evidence.policy.usual_input_share or not readings or evidence.wait_grows:
            return []
        loader, workers = readings[-1], evidence.workers
        summary = f"Waiting for data takes {ms(share * evidence.account.step_ms)} a step, {share:.0%}."
        where, fix = loader.site, "Do less for each sample: prepare it once, or a batch at a time."
        rows = [row for row in evidence.account.rows if row.where and row.kind == Kind.INPUT and row.loading]
        lines = frozenset(row.where for row in rows if row.where)
        if around and rows:
            summary += " Most of it is at this statement, in the loader's own code."
            fix = "Move this work into the dataset or the collate function, where workers can do it ahead of time."
            return [Hypothesis(summary, fix, rows[0].where, share=float(share), constant=True, lines=lines)]
        interventions = []
        if workers and sum(row.share for row in rows if row.place == Place.WORKER) < share / 2:
            cure = "Handing the batches over from workers costs more than making them: pass num_workers=0."
            interventions.append(Intervention({"workers": 0}, "With no workers", cure, decisive=False))
        if loader.tensors:
            cure = "Index the tensors once a batch: x[rows], y[rows] for rows in torch.randperm(len(x)).split(size)."
            fix = f"Try this: {cure[0].lower()}{cure[1:]}"
            label = "With the TensorDataset fetched a batch at a time, not row by row"
            interventions.append(Intervention({"batched_fetch": True}, label, cure))
        elif (hottest := evidence.hottest_in_dataset()) is not None:
            where = hottest.where
            summary += f" Most of the dataset's time is at this line{context_of(hottest)}."
        more = min(_MOST_WORKERS, max(2, 2 * workers, int(evidence.hardware("allowed_cpus") or 1)))
        if more > workers and not loader.tensors and not loader.on_gpu:
            cure = f"Pass num_workers={more}, persistent_workers=True. Not tested: doing less for each sample."
            label = f"With {more} workers"
            interventions.append(
                Intervention({"workers": more, "persistent_workers": True}, label, cure, decisive=False)
            )
        if share >= _LIMITING:
            label = "Replaying one batch, which gives the most that faster loading could gain"
            cure = "Make the loading faster. Not tested: doing less for each sample, such as preparing it only once."
            interventions.append(
                Intervention({"replay_batch": True}, label, cure, representative=False, other_data=True)
            )
        located = float(share) if share >= _LIMITING else None
        return [Hypothesis(summary, fix, where, tuple(interventions), share=located, constant=True, lines=lines)]

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        cost = trace.cost(loading := trace.doing(HostActivity.LOADING))
        if cost.share < (POLICY.idle_share if trace.device else POLICY.usual_input_share):
            return []
        summary = f"The host waits for the DataLoader {trace.phases['data']:.0%} of the time"
        summary += f", and the GPU idles meanwhile for {ms(cost.ms)} a step, {cost.share:.0%}." if trace.device else "."
        fix = "Raise num_workers, keep them with persistent_workers=True, or do less for each sample."
        if loading["operator"].str.contains("SingleProcess").any():
            summary += " It has no workers."
            fix = "Pass num_workers=4, persistent_workers=True, so that batches are made ahead of time."
        return [Hypothesis(summary, fix, cost.where, share=cost.share)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "no DataLoader was seen" if evidence.verdict.phases["data"] is None else None
