"""Who waits for whom in a distributed job, on made-up recordings."""

import numpy as np
import pytest

from made_jobs import made_job
from paceline.analysis.evidence import Evidence
from paceline.analysis.job import job_of
from paceline.analysis.measurement import Basis, basis_for, measure, seconds_for
from paceline.analysis.scaling import scaling_of
from paceline.core.values import Interval
from paceline.report import jobs
from paceline.rules.detection import other_causes, suspects_in
from paceline.rules.ranking import ranked
from paceline.storage.recording.recording import Recording
from support import machine_noise


def work_seconds(ranks, steps=400, seed=0):
    return np.random.default_rng(seed).lognormal(np.log(0.01), 0.05, (ranks, steps))


def findings(recording):
    return [(finding.cause, finding.hypothesis.rank) for finding in ranked(suspects_in(Evidence(recording)))]


@pytest.mark.parametrize(("ranks", "slow"), [(2, [0]), (2, [1]), (8, [5]), (8, [4, 5, 6, 7]), (32, [17])])
def test_the_slow_ranks_are_named_and_none_that_waits(tmp_path, ranks, slow):
    times = work_seconds(ranks)
    times[slow] += 0.02
    job = job_of(made_job(tmp_path, times))
    assert [rank.rank for rank in job.ranks if rank.straggles] == slow
    assert job.recording.process.rank in slow
    assert job.straggler.late_ms == pytest.approx(20, rel=0.1)
    assert job.straggler.phase == "forward"
    assert job.compared.communication_share == pytest.approx(2 / job.compared.step_ms, rel=0.01)
    assert findings(job.recording) == [("straggler", job.straggler.rank)]


@pytest.mark.parametrize(
    ("late_after_moving", "cause", "unmeasured", "said"),
    [
        ([1, 1], "slow_node", None, "3 ranks were recorded; this is rank 2"),
        ([2, 2], "straggler", None, "its node is not at fault"),
        ([1, 0], "straggler", "moving the ranks did not settle it", "followed neither"),
        ([], "straggler", "the ranks were not tried on other nodes", "--budget"),
    ],
)
def test_a_node_is_blamed_or_cleared_only_by_moving_the_ranks(tmp_path, late_after_moving, cause, unmeasured, said):
    def job(name, late, nodes):
        return made_job(tmp_path / name, work_seconds(3) + 0.02 * (np.arange(3) == late)[:, None], nodes=nodes)

    moved = tuple(job(f"moved-{number}", late, "bca") for number, late in enumerate(late_after_moving))
    evidence = Evidence(job("first", 2, "abc"), swapped=moved)
    suspects = suspects_in(evidence)
    assert [finding.cause for finding in ranked(suspects)] == [cause]
    assert said in jobs.notes(evidence)[-1]
    assert other_causes(suspects, evidence).get("slow_node") == unmeasured


@pytest.mark.parametrize("seed", range(6))
def test_ranks_on_cores_that_each_wander_are_not_blamed(tmp_path, seed):
    rng = np.random.default_rng(seed)
    recording = made_job(tmp_path, np.array([machine_noise(rng, 300, 0.01) for _ in range(2)]))
    assert job_of(recording).straggler is None
    assert findings(recording) == []


def test_a_rank_that_is_a_third_slower_is_named_once_that_has_lasted(tmp_path):
    times = work_seconds(4, 6000) * np.array([[1], [1], [1.35], [1]])
    assert job_of(made_job(tmp_path / "short", times[:, :400])).straggler is None
    assert job_of(made_job(tmp_path / "long", times)).straggler.rank == 2


def test_pauses_that_strike_any_rank_are_no_single_ranks_fault(tmp_path):
    times = work_seconds(4) + 0.2 * (np.random.default_rng(1).random((4, 400)) < 0.03)
    assert findings(made_job(tmp_path, times)) == [("moving_straggler", None)]


def test_lateness_that_follows_the_batches_is_put_down_to_them(tmp_path):
    sizes = np.random.default_rng(1).choice([256, 1024], (4, 400))
    assert findings(made_job(tmp_path / "a", work_seconds(4) * sizes / 256, sizes=sizes)) == [("uneven_batches", None)]
    assert not job_of(made_job(tmp_path / "b", work_seconds(4) * sizes / 256, sizes=sizes[:, ::-1])).is_uneven


def test_a_rank_that_was_cut_short_leaves_the_rest_to_be_compared(tmp_path):
    times = work_seconds(3)
    times[1] += 0.02
    made_job(tmp_path, times)
    for name in ("rows.bin", "waits.bin"):
        path = tmp_path / "process-3-0" / name
        path.write_bytes(path.read_bytes()[:1001])
    assert job_of(Recording(tmp_path)).straggler.rank == 1


@pytest.mark.parametrize(("steps", "kind"), [(200, "split"), (400, "multiplied")])
def test_scaling_counts_the_samples_of_all_ranks_and_accounts_for_what_is_lost(tmp_path, steps, kind):
    before = measure(made_job(tmp_path / "two", np.full((2, 400), 0.01), exchange=0), with_bound=True)
    after = measure(made_job(tmp_path / "four", np.full((4, steps), 0.015), exchange=0.005), with_bound=True)
    assert basis_for([before], [after]) == Basis.SAMPLES
    assert after.rate == pytest.approx(4 * 32 / 0.02, rel=1e-3)
    gain = seconds_for(before, Basis.SAMPLES) / seconds_for(after, Basis.SAMPLES)
    found = scaling_of([before], [after], Interval(gain, gain, gain))
    shares = found.efficiency.value, found.communication_share, found.waiting_share, found.slower_share
    assert shares == pytest.approx((0.5, 0.25, 0, 0.25), abs=0.01)
    assert found.work == kind
