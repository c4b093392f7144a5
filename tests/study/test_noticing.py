"""Notices, on recordings that grow as a real one does."""

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.commands.run import notifier as notifying
from paceline.probe.stream import OPTIMIZER, UNPLACED
from paceline.rules.cause import all_causes
from paceline.storage.study import Options
from support import machine_noise, made_study, synthetic_recording


def stacks(ends, lines):
    """A sample at each of these times, at the line that is given for it."""
    new = [
        {"id": n, "lines": [["/train.py", n, "f", f"work{n}()"]], "phase": 5} | dict.fromkeys(("call", "leaf", "place"))
        for n in (1, 2, 3)
    ]
    new.append(new[0] | {"id": 4, "lines": [], "call": UNPLACED})
    samples = [value for end, line in zip(ends, lines, strict=True) for value in (float(end), 0.05, int(line))]
    return {"kind": "stacks", "new": new, "samples": samples}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def run(own, extra, *, placed=True, blurred=0.0, then=0, readings=()):
        """The notices, each with the number of steps that had been made."""
        study, rng = made_study(tmp_path, "run", Options()), np.random.default_rng(0)
        ends = 1 + np.cumsum(own + extra)
        times = np.arange(1, ends[-1], 0.05)
        at = np.searchsorted(ends, times)
        lines = np.where(placed & (ends[at] - times < extra[at]), 3, rng.integers(1, 3, len(times)))
        lines[rng.random(len(lines)) < blurred] = 4
        events = [stacks([*times, ends[-1] + 2], [*lines, 3]), *readings]
        folder = synthetic_recording(study.folder / "runs" / "0001", {"other": own + extra}, events).folder
        path, now, said = folder / "process-1-0" / "rows.bin", [0.0], []
        whole = path.read_bytes()
        monkeypatch.setattr(notifying, "clock", lambda: now[0])
        notifier = notifying.Notifier(study, folder, quiet=True)
        for now[0] in np.arange(1, ends[-1] + then, 2.0):
            made = int(np.searchsorted(ends, now[0]))
            path.write_bytes(whole[: made * len(whole) // len(ends)])
            said += [made] * notifier.check()
        return list(zip(study.notices(), said, strict=True))

    return run


STEP = np.arange(30_000)


@pytest.mark.parametrize(
    ("shape", "extra", "by_step"),
    [
        ("cliff", 0.1 * (STEP[:25_200] >= 25_000), 25_120),
        ("decay", np.linspace(0, 0.05, 6000), 5000),
        ("spikes", 0.9 * (STEP[:3000] % 100 == 99), 1000),
    ],
)
def test_a_slowdown_is_said_once_soon_and_with_its_line(follow, shape, extra, by_step):
    ((notice, made),) = follow(machine_noise(np.random.default_rng(1), len(extra), 0.01), extra)
    assert (notice.shape, notice.where) == (shape, "train.py:3") and "work3()" in notice.text and made < by_step
    assert shape != "cliff" or notice.step == pytest.approx(25_000, abs=3)


@pytest.mark.parametrize("seed", range(8))
def test_a_noisy_machine_a_busy_moment_and_one_long_save_get_none(follow, seed):
    own = machine_noise(np.random.default_rng(seed), 8000, 0.01)
    own[5000:5060] *= 4
    assert follow(own, 8.0 * (STEP[:8000] == 3000), placed=False) == []


def test_samples_that_came_too_late_to_be_placed_do_not_hide_the_line(follow):
    ((notice, _),) = follow(np.full(1400, 0.01), 0.087 * (STEP[:1400] >= 1200), blurred=0.45)
    assert notice.where == "train.py:3"


def test_a_specific_cause_at_the_line_that_grew_is_said_in_its_place(follow):
    tiny = {"kind": "gauge", "cause": "underflow", "step": 1210, "shares": {"exp_avg": [0.7, 0]}, "elements": 10**6}
    tiny["site"] = ["/train.py", 3, "f", "work3()"]
    unused = tiny | {"step": 1, "shares": {"exp_avg_sq": [0, 0.1]}}  # weights with no gradient must not hide it
    ((notice, _),) = follow(np.full(1400, 0.01), 0.087 * (STEP[:1400] >= 1200), readings=[unused, tiny])
    assert (notice.cause, notice.where) == ("underflow", "train.py:3") and "exp_avg has decayed" in notice.text


def test_an_update_that_slows_down_is_not_told_to_bound_its_work(tmp_path):
    seconds = np.where(STEP[:1400] >= 1200, 0.09, 0.001)
    times = np.arange(1, 1 + (seconds + 0.01).sum(), 0.05)
    event = stacks(times, np.where(times > 14.3, 3, 1))
    event["new"][2] |= {"phase": OPTIMIZER, "call": "torch.optim.adam.Adam.step"}
    recording = synthetic_recording(tmp_path, {"other": np.full(1400, 0.01), "optimizer": seconds}, [event])
    (found,) = all_causes()["growing_work"].suspect(Evidence(recording))
    assert found.where.line == 3 and "decayed" in found.fix


def test_a_lasting_cliff_with_no_line_blames_none(follow):
    ((notice, _),) = follow(np.full(1400, 0.01), 0.09 * (STEP[:1400] >= 1200), placed=False)
    assert (notice.shape, notice.where) == ("cliff", None) and "No line" in notice.text


def test_a_step_that_never_ends_is_said_once_with_where_it_stands(follow):
    ((notice, made),) = follow(np.full(500, 0.01), np.zeros(500), then=90)
    assert (notice.shape, notice.step, notice.where, made) == ("stuck", 500, "train.py:3", 500)
