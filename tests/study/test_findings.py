from dataclasses import replace

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.analysis.headroom import headroom
from paceline.analysis.measurement import measure
from paceline.commands.diagnose.sections import evidence_of
from paceline.core.values import Location
from paceline.probe.stream import BACKWARD, OTHER
from paceline.rules import finding as findings
from paceline.rules.cause import Hypothesis, Intervention
from paceline.rules.finding import Finding
from paceline.rules.window import StepTimes, window_for
from paceline.study import proof
from support import machine_noise, synthetic_recording

LINE = Location("/work/train.py", 7, "<module>", "work()")
REMEDY = Intervention(settings={"dedupe_hooks": True}, label="Without them", fix="Remove them.")
SAME_LOSS = [(np.ones(9), np.ones(9))] * 3
STOPPED = {"kind": "stopped", "time": 0, "reason": "time"}


@pytest.fixture
def decay(tmp_path):
    return Evidence(synthetic_recording(tmp_path, {"forward": np.linspace(0.001, 0.01, 600)}))


def suspect(evidence, cause="hook_leak", paces=None, **fields):
    found = Finding(cause=cause, evidence=evidence, hypothesis=Hypothesis(summary="s", fix="f", where=LINE, **fields))
    if paces:
        pairs = [(StepTimes(paces[0] * wobble, paces[1]), StepTimes(*paces[2:])) for wobble in (0.999, 1, 1.001)]
        found = replace(
            found,
            intervention=REMEDY,
            proof=proof.from_runs(pairs, SAME_LOSS, evidence.verdict, window_for(evidence, found.hypothesis), 1),
        )
    return found


@pytest.mark.parametrize(
    ("paces", "status", "words"),
    [
        ((10, 1, 1, 1), "proven", "no decay, same loss"),
        ((10, 1, 5, 1), "proven", "44% of the decay stays"),
        ((10, 1, 5, 0.5), "located", "but the decay stays"),  # it speeds every step up alike
        ((10, 1, 10, 1), "ruled_out", "1.00x the speed"),
        ((10, 1, 8.5, 1), "suspected", "1.18x faster"),
        ((1, 1, 1, 1), "suspected", "did not recur"),
    ],
)
def test_a_remedy_proves_a_cause_only_if_the_symptom_goes_with_it(decay, paces, status, words):
    (finding,) = findings.ranked([suspect(decay, paces=paces)])
    assert finding.status == status and words in evidence_of(finding)


@pytest.mark.parametrize(("stall_seconds", "proves"), [(0, True), (0.04, False)])
def test_a_wandering_machine_is_not_taken_for_stalls_that_stay(tmp_path, stall_seconds, proves):
    at = np.arange(300)

    def run(name, step, stall):
        seconds = step * np.where(at % 100 < 35, 1.8, 1) + stall * (at % 75 == 60)
        return synthetic_recording(tmp_path / name, {"data": seconds})

    off, on = run("off", 0.005, 0.2), run("on", 0.001, stall_seconds)
    verdict = Evidence(off).verdict
    window = window_for(Evidence(off), Hypothesis(summary="s", fix="f", where=LINE))
    found = proof.from_runs([(window.pace(off), window.pace(on))] * 3, SAME_LOSS, verdict, window, 1)
    assert verdict.shape == "spikes" and found.gains and found.proves == proves


def test_a_specific_cause_takes_the_place_of_the_general_one_only_once_it_is_measured(decay):
    def order(*suspects):
        return [one.cause for one in findings.ranked([suspect(decay, "growing_work", share=0.8), *suspects])]

    assert order(suspect(decay)) == ["growing_work", "hook_leak"]
    assert order(suspect(decay, paces=(10, 1, 1, 1))) == ["hook_leak"]
    assert order(suspect(decay, paces=(10, 1, 10, 1))) == ["growing_work", "hook_leak"]
    assert order(suspect(decay, "cpu_contention", explains=False)) == ["growing_work", "cpu_contention"]
    assert order(suspect(decay, "cpu_contention", explains=True)) == ["cpu_contention"]


def test_a_rerun_is_cut_soon_after_a_cliff_and_measured_beyond_it(tmp_path):
    recording = synthetic_recording(tmp_path, {"forward": np.r_[np.full(300, 0.002), np.full(5000, 0.2)]})
    window = window_for(Evidence(recording), Hypothesis(summary="", fix=""))
    assert 310 < window.steps < 330
    assert window.pace(recording).slow == pytest.approx(0.2, rel=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_trend_is_projected_and_noise_is_not(tmp_path, seed):
    noise = machine_noise(np.random.default_rng(seed), 4000) ** 0.1 / 500
    flat = {"forward": noise, "backward": noise * np.random.default_rng(seed).lognormal(0, 0.05, 4000)}
    assert not findings.suspects_in(Evidence(synthetic_recording(tmp_path / "flat", flat, [STOPPED])))
    rising = flat | {"forward": noise * np.linspace(1, 1.4, 4000)}
    evidence = Evidence(synthetic_recording(tmp_path / "rising", rising, [STOPPED]))
    (finding,) = findings.ranked(findings.suspects_in(evidence))
    assert finding.status == "suspected" and "Projection, not a measurement" in evidence_of(finding)
    assert 15_000 < evidence.trend.doubles_at_step < 28_000
    assert not findings.suspects_in(Evidence(synthetic_recording(tmp_path / "ended", rising)))


def test_the_sustained_rate_of_a_late_collapse_is_its_last(tmp_path):
    steady = measure(synthetic_recording(tmp_path / "a", {"forward": np.full(3000, 0.002)}))
    late = measure(synthetic_recording(tmp_path / "b", {"forward": np.r_[np.full(2900, 0.001), np.full(100, 0.01)]}))
    assert late.rate > steady.rate and late.sustained == pytest.approx(steady.sustained / 5, rel=0.02)


def test_a_sweep_of_batch_sizes_splits_a_step(tmp_path):
    def arm(size):
        phases = {"forward": np.full(50, 0.003 + 2e-5 * size), "data": np.full(50, 5e-6 * size)}
        return [measure(synthetic_recording(tmp_path / str(size), phases, samples=size))]

    found = headroom([arm(100), arm(25), arm(1600)], 0)
    assert (found.fixed_ms, found.input_ms, found.compute_ms) == pytest.approx((3, 0.5, 2), rel=0.01)
    assert found.most_gain == pytest.approx(5.5 / 3.5, rel=0.01) and found.pays_from_batch_size == 200


@pytest.mark.parametrize(("backward_growth", "located"), [(1, True), (5, False)])
def test_a_line_that_fills_the_step_is_held_against_the_clock_of_the_other_phases(tmp_path, backward_growth, located):
    phases = {"other": np.linspace(0.004, 0.02, 200), "backward": np.linspace(0.0005, 0.0005 * backward_growth, 200)}
    ends = 1 + np.cumsum(sum(phases.values()))
    new = [
        {"id": n, "lines": [["train.py", n, "f", "work()"]], "call": None, "leaf": None, "phase": phase, "place": None}
        for n, phase in ((1, OTHER), (2, BACKWARD))
    ]
    # By chance the other line has one sample early, and two late.
    samples = [[end - 1e-4, 0.005, 2 if step in (20, 170, 180) else 1] for step, end in enumerate(ends)]
    events = [{"kind": "stacks", "new": new, "samples": [value for sample in samples for value in sample]}]
    evidence = Evidence(synthetic_recording(tmp_path, phases, events))
    assert [entry.where.line for entry in evidence.culprits(evidence.changed_lines)] == [1] * located


def test_shares_never_sum_to_more_than_the_whole_and_set_the_order(decay):
    places = [replace(LINE, line=line) for line in range(3)]
    hypotheses = [
        Hypothesis("s", "f", at, key=str(at), share=share) for at, share in zip(places, (0.3, 0.6, 0.22), strict=True)
    ]
    shown = findings.ranked([Finding(cause="growing_work", hypothesis=one, evidence=decay) for one in hypotheses])
    assert [one.hypothesis.where.line for one in shown] == [1, 0, 2]
    assert sum(one.lost_share for one in shown) == pytest.approx(1)


@pytest.mark.parametrize(
    ("gaps", "same"),
    [
        ([0], True),
        ([0, 0, 1e-6], True),
        ([1e-6, 0], None),
        ([1e-6, 1e-6], False),
        ([1e-6, 0, 1e-6], False),
        ([0, 0, 1e-3], False),
    ],
)
def test_one_run_that_rounds_otherwise_does_not_refute_a_change(tmp_path, gaps, same):
    def run(name, gap):
        weights = {"kind": "gauge", "cause": "fingerprint", "step": 0, "sums": [1 + gap]}
        return synthetic_recording(tmp_path / name, {"forward": np.full(9, 0.01)}, [weights])

    assert proof.same_weights([(run(f"off{n}", 0), run(f"on{n}", gap)) for n, gap in enumerate(gaps)]) is same
