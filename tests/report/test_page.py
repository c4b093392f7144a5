"""The report in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from paceline.analysis.evidence import Evidence
from paceline.commands.base import StudyCommand
from paceline.commands.diagnose.sections import build_report
from paceline.core.policy import POLICY
from paceline.core.values import Interval, Location
from paceline.report.result import Result
from paceline.rules.finding import Finding
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.proof import Proof
from paceline.storage.study import Options
from support import MADE, made_study, synthetic_recording

HOSTILE = "</script></pre><img src=x onerror=alert(1)> ``` {{ 7 * 7 }}"
WHERE = Location(f"/work/{HOSTILE.replace('/', '')}.py", 3, "f", HOSTILE)
GAIN = Proof(speedup=Interval(5.8, 5.1, 6.5), pairs=3, policy=POLICY, step_ms=9, window=None, recurred=True, cured=1)


def evidence_of(folder, seconds):
    return Evidence(synthetic_recording(folder, {"forward": seconds, "backward": np.full(len(seconds), 0.0005)}))


def diagnosis_of(home, evidence, findings=(), notes=()):
    study = made_study(home, "diagnose", Options(), program=replace(MADE, name=HOSTILE))
    return Result(study, build_report(StudyCommand(study).examine(evidence, findings, notes)))


@pytest.fixture
def hostile_result(tmp_path):
    """A proven cliff, in which all that comes from the user is markup."""
    evidence = evidence_of(tmp_path / "run", np.r_[np.full(700, 0.001), np.full(300, 0.01)])
    finding = Finding(
        cause="hook_leak",
        hypothesis=Hypothesis(HOSTILE, "Remove it.", WHERE),
        evidence=evidence,
        intervention=Intervention({"dedupe_hooks": True}, "Without"),
        proof=GAIN,
    )
    return diagnosis_of(tmp_path / "home", evidence, [finding], [HOSTILE])


@pytest.fixture
def problems(page):
    found = []
    page.on("pageerror", found.append)
    page.on("dialog", found.append)
    page.on("request", lambda request: request.url.startswith(("file:", "about:")) or found.append(request.url))
    return found


def test_users_text_stays_text_and_the_charts_zoom_together_in_a_sandboxed_frame(hostile_result, page, problems):
    page.set_viewport_size({"width": 1200, "height": 1500})
    page.set_content('<iframe sandbox="allow-scripts" style="width:1100px;height:1400px"></iframe>')  # as MLflow does
    page.evaluate("text => document.querySelector('iframe').srcdoc = text", hostile_result.to_html())
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_contain_text(f"{HOSTILE} falls off a cliff at step 700")
    expect(frame.locator(".guilty")).to_contain_text(HOSTILE)
    expect(frame.locator("img")).to_have_count(0)

    times, phases = frame.locator("canvas").nth(0), frame.locator("canvas").nth(1)
    expect(phases).to_have_attribute("data-view", "1 999")
    times.drag_to(times, source_position={"x": 600, "y": 50}, target_position={"x": 800, "y": 50})
    first, last = map(int, phases.get_attribute("data-view").split())
    assert 550 < first < 700 < last < 900
    times.dblclick()
    expect(phases).to_have_attribute("data-view", "1 999")
    assert not problems


def test_users_text_stays_text_in_markdown(hostile_result):
    pasted = hostile_result.to_markdown()
    assert "````" in pasted
    assert r"\<img src" in pasted.splitlines()[0]


def test_a_million_steps_stay_small_and_keep_their_one_spike(tmp_path, page, problems):
    seconds = np.random.default_rng(0).lognormal(-7, 0.1, 1_000_000)
    seconds[654_321] = 0.9
    path = tmp_path / "report.html"
    path.write_text(diagnosis_of(tmp_path / "home", evidence_of(tmp_path / "run", seconds)).to_html())
    assert path.stat().st_size < 10_000_000
    page.goto(path.as_uri())
    peak = "columns(CHARTS[0].series[0], CHARTS[0].group.view, 400).filter(point => point.high > 900).map(p => p.x)"
    (at,) = page.evaluate(peak)
    assert abs(at - 654_321) < 2600
    assert not problems
