"""Which patches `fix` keeps, drops and confirms, on made-up recordings."""

from pathlib import Path

import numpy as np
import pytest

from paceline.commands.fix.command import FixCommand
from paceline.commands.fix.plan import FixPlan
from paceline.core.change import TextEdit
from paceline.rewriting import Patch, Tier
from paceline.storage.study import Options
from simulation import MadeUp, run_study, simulate
from support import made_study

STEPS = 100
# Each patch: the seconds of a step that it saves out of 0.02, and what else it does.
PATCHES = {
    "big": (0.012, {}),
    "twin": (0.012, {}),  # the same saving as "big"
    "second": (0.004, {}),
    "idle": (0.0, {}),
    "crash": (0.012, {"status": "failed"}),
    "fewer": (0.012, {"steps": 50}),
    "smaller": (0.012, {"samples": 8}),
    "diverges": (0.012, {"loss": 0.5}),
    "rounds": (0.012, {"loss": 1e-6}),
    "reorders": (0.012, {"loss": 0.03}),
}


def model(request):
    names = [edit.text.strip() for edit in request.change.text_edits]
    saved = sum({"big" if name == "twin" else name: PATCHES[name][0] for name in names}.values())
    effects = {key: value for name in names for key, value in PATCHES[name][1].items()}
    shift = effects.get("loss", 0) + 0.02 * request.seed_offset
    more = {
        "loss": 1 + shift,
        "samples": effects.get("samples", 32),
        "info": {"status": effects.get("status", "finished")},
    }
    events = [{"kind": "fingerprint", "step": STEPS, "sums": [1 + shift]}]
    return np.full(effects.get("steps", STEPS), 0.02 - saved), more | {"events": events}


def plan(folder, *names, **options):
    patches = [
        Patch(name, (TextEdit(str(folder / f"{name}.py"), 0, 0, f"{name}\n"),), None, Tier.BEHAVIOUR, may_round=True)
        for name in names
    ]
    return FixPlan(given=tuple(patches), **options)


def fixed(folder, *names, noise=0.01, **options):
    return simulate(FixCommand, folder / "home", plan(folder, *names, **options), MadeUp(model, noise))


def test_gains_are_stacked_and_each_is_measured_against_the_rest(tmp_path):
    result = fixed(tmp_path, "idle", "second", "big", "twin")
    gains = {change["summary"]: change["speedup"]["value"] for change in result.changes}
    assert gains == pytest.approx({"big": 4, "second": 2}, rel=0.05)
    assert result.speedup["low"] < 5 < result.speedup["high"]
    assert [change["tier"] for change in result.changes] == ["exact"] * 2
    assert "+big\n" in result.patch
    assert {attempt["summary"] for attempt in result.tried} == {"idle", "twin"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("idle", "no clear gain"),
        ("crash", "then fails"),
        ("fewer", "50 in place of 100"),
        ("smaller", "less data"),
        ("diverges", "moves the loss by 50%, where another seed moves it by 6%"),
    ],
)
def test_with_nothing_proven_there_is_no_patch_and_it_says_what_was_tried(tmp_path, name, reason):
    result = fixed(tmp_path, name)
    assert (result.patch_file, result.changes, result.speedup) == (None, [], None)
    assert reason in result.tried[0]["reason"]
    assert f"  {name}: " in str(result)


@pytest.mark.parametrize(("name", "tier"), [("rounds", "numerics"), ("reorders", "behaviour")])
def test_the_tier_is_measured_and_same_result_admits_only_exact(tmp_path, name, tier):
    assert [change["tier"] for change in fixed(tmp_path, name).changes] == [tier]
    assert [change["summary"] for change in fixed(tmp_path, name, "second", same_result=True).changes] == ["second"]


def test_noise_alone_proves_no_patch(tmp_path):
    for number in range(6):
        executor = MadeUp(model, 0.15, seed=number)
        assert simulate(FixCommand, tmp_path / "home", plan(tmp_path, "idle"), executor).patch_file is None


@pytest.mark.parametrize("blocks", [1, 2, 5, 9])
def test_an_interrupted_study_resumes_to_the_same_patch_and_repeats_no_run(tmp_path, blocks):
    whole = fixed(tmp_path, "second", "big")
    study = made_study(tmp_path / "other", "fix", Options(budget=600), plan(tmp_path, "second", "big"))
    with pytest.raises(KeyboardInterrupt):
        run_study(FixCommand, study, MadeUp(model, 0.01, most_blocks=blocks))
    resumed = run_study(FixCommand, study, MadeUp(model, 0.01))
    assert (resumed.patch, resumed.runs) == (whole.patch, whole.runs)
    assert Path(resumed.patch_file).name == "fix.patch"
