"""A line that holds the training up: in stalls, by waiting in every step, or from another thread."""

from paceline.analysis import gil
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.rules.cause import Cause, Hypothesis, context_of, cost_of, on_statements, thinning
from paceline.storage.recording.profile import Place

_CROWDED_CORES = 0.5
_FIX = "Do it less often, on less data, or in a background process."


def _thread_with_the_gil(holder: gil.Holder) -> Hypothesis:
    where, share = next(iter(holder.lines.items()))
    summary = (
        f"Another thread is busy at this line {min(share, 1):.0%} of the time, and holds the GIL: "
        f"the training's own thread gets to run {holder.running:.0%} of the time."
    )
    fix = "Have that thread sleep or wait on an event, or move its work to another process."
    return Hypothesis(summary, fix, where, key="thread", share=holder.lost, lines=frozenset(holder.lines))


class BlockingCall(Cause):
    title = "a blocking call"
    within = ("costly_line", "side_work", "tiny_operations", "straggler")
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        # What grows, in every step or in stalls, is growing work.
        growing = {entry.where for entry in evidence.culprits(evidence.changed_lines)} if evidence.worsens else set()
        found = {
            hotspot.top.where: on_statements(hotspot, cost_of(hotspot), _FIX, *thinning(evidence, hotspot.top))
            for hotspot in evidence.hotspots
            if hotspot.top.kind == Kind.WAITING and hotspot.top.place == Place.MAIN
        }
        (stalls, weight), holder = evidence.stall_lines, gil.holder_in(evidence)
        # An evaluation this costly is side work, and the stall only its rest.
        evaluations = {row.where for row in evidence.steady_rows if row.purpose and row.purpose.evaluates}
        side_work = evidence.account.share_at(evaluations) >= evidence.policy.evaluation_share
        taken = growing | evaluations if side_work else growing
        for entry in evidence.culprits(stalls) if not evidence.verdict.more_work else []:
            # Threads that wait for a core hold up whichever of torch's operations has most work for them.
            computes = entry.phase in ("forward", "backward", "optimizer") and (entry.call or "").startswith("torch.")
            if entry.where in taken or (computes and (evidence.hardware("run_queue_cores") or 0) >= _CROWDED_CORES):
                continue
            if holder and holder.stretches(entry):
                continue
            summary = (
                f"This line holds the stalls: {entry.slow_ms:,.1f} ms in a slow step against {entry.fast_ms:.1f} ms"
                f"{context_of(entry)}. That is {entry.share * weight:.0%} of the time."
            )
            own = [row for row in evidence.hotspots if entry.where in row.lines and not row.top.loading]
            interventions = thinning(evidence, own[0].top, "Do it less often.") if own else ()
            share, lines = entry.share * weight, frozenset([entry.where])
            found[entry.where] = Hypothesis(
                summary,
                _FIX,
                entry.where,
                interventions,
                key=str(entry.where),
                share=share,
                lines=lines,
                wall_steps=0,
                hotspot=next(iter(own), None),
            )
        return [*([_thread_with_the_gil(holder)] if holder else []), *found.values()]
