"""The causes that go by the account, and the experiments that prove or refute them."""

from dataclasses import replace

import pytest

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.change import Change, Experiment
from paceline.core.workload import sources
from paceline.core.workload.prepare import prepare
from paceline.probe.experiments import Reused
from paceline.rewriting.project import Project
from paceline.rules.cause import all_causes
from paceline.rules.detection import suspects_in
from paceline.rules.fix import fix_for
from paceline.rules.ranking import ranked
from paceline.study.equivalence import same_weights
from support import PRELUDE, ROOT, SGD

REPORTED = ROOT / "benchmarks" / "cases" / "reported"
ONE_THREAD = Change({"threads": 1})


@pytest.fixture(autouse=True)
def no_rise(monkeypatch):
    """These scripts are steady. The machine's speed can halve in mid-run, and the line would then be called growing."""
    monkeypatch.setattr("paceline.analysis.shape.lasting_rise", lambda *_: None)


def diagnosed(record, *parts, steps=40):
    evidence = Evidence(record(*parts, inspect=True, settings=ONE_THREAD, steps=steps))
    return evidence, ranked(suspects_in(evidence))


@pytest.mark.parametrize(
    ("name", "cause", "text"),
    [
        ("board_values", "slow_conversion", "torch.tensor(positions)"),
        ("churn_table", "slow_conversion", "row[columns]"),
        ("sensor_states", "side_work", "score()"),
        ("speaker_codes", "tiny_operations", "cosine_similarity"),
        ("word_tagger", "gradient_layout", "nn.Embedding"),
        ("point_denoiser", "repeated_work", "next(iter("),
    ],
)
def test_one_profiling_run_locates_it_and_its_setting_keeps_the_steps(record, name, cause, text):
    script = (REPORTED / f"{name}.py").read_text()
    evidence, (top, *_) = diagnosed(record, script, steps=80)
    assert (top.cause, top.status) == (cause, "located")
    assert text in top.where.text
    assert top.ceiling > 1.5
    for intervention in top.hypothesis.interventions[:1]:
        changed = record(script, change=ONE_THREAD | intervention.change, steps=40)
        assert changed.step_count == 40
        assert changed.steps["seconds"].median() < evidence.verdict.step_ms / 2000


def test_a_healthy_training_gets_its_layers_and_no_finding(record):
    evidence, findings = diagnosed(record, (REPORTED / "ok_shapes_cnn.py").read_text(), steps=130)
    assert not any(finding.is_measured for finding in findings)
    assert evidence.account.bound == "compute"
    assert any("Conv2d" in layer.name for layer in evidence.account.layers[:3])


@pytest.mark.parametrize(("period", "steps", "count"), [(500, 2, 0), (500, 8, 0), (1, 12, 1)])
def test_upkeep_seen_only_after_the_first_step_gets_no_period(record, period, steps, count):
    script = f"""
        for step in range(1000):
            update(optimizer)
            if step % {period} == 0:
                model.eval()
                with torch.no_grad():
                    for _ in range(300): model(x.repeat(500, 1))
                model.train()
    """
    _, findings = diagnosed(record, PRELUDE, SGD, script, steps=steps)
    assert [finding.cause for finding in findings].count("side_work") == count


def test_a_costly_evaluation_is_one_finding_and_gets_no_grad(record, tmp_path):
    script = """
        import time
        def validate():
            model.eval()
            scores = [model(x).mean() for _ in range(3000)]
            model.train()
            time.sleep(0.04)
        for step in range(300):
            update(optimizer)
            if step % 50 == 49: validate()
    """
    evidence, findings = diagnosed(record, PRELUDE, SGD, script, steps=300)
    on_evaluation = [finding for finding in findings if finding.where and "validate" in finding.where.text]
    assert [finding.cause for finding in on_evaluation] == ["side_work"]
    project = Project(sources.frozen(prepare(next(tmp_path.glob("*.py")))), evidence)
    assert [patch.summary for patch in fix_for("side_work").improvements(project)] == ["evaluate under no_grad"]


def test_a_loop_of_tiny_operations_is_not_cleared_for_being_only_a_quarter_of_the_step(record):
    evidence, (top, *_) = diagnosed(record, (REPORTED / "speaker_codes.py").read_text())
    evidence.account = replace(evidence.account, step_ms=10 * evidence.account.step_ms)  # and on a slow machine
    fixed = sum(row.share for row in top.hypothesis.hotspot.rows if row.kind != Kind.MODEL)
    evidence.steady_rows = [replace(row, share=row.share * 0.25 / fixed) for row in evidence.steady_rows]
    found = all_causes()["tiny_operations"].suspect(evidence)[0]
    assert "torch calls in each step" in found.summary
    assert found.located_from > found.share >= 0.25


def test_padding_is_found_at_the_line_that_asks_for_it(record):
    script = """
        MAX_LEN = 256
        ids = torch.zeros(16, MAX_LEN, dtype=torch.long)
        ids[:, :12] = torch.randint(1, 50, (16, 12))
        net = nn.Sequential(nn.Embedding(50, 128), nn.Linear(128, 256), nn.Linear(256, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
        while True:
            net(ids).mean().backward()
            optimizer.step()
    """
    top = diagnosed(record, PRELUDE, script)[1][0]
    assert (top.cause, top.where.text) == ("padding", "MAX_LEN = 256")
    assert "95%" in top.hypothesis.summary


def test_a_loaders_own_iter_is_slow_loading(record):
    script = """
        import time
        class Augmenting(DataLoader):
            def __iter__(self):
                for batch in super().__iter__():
                    time.sleep(0.01)
                    yield batch
        for batch in Augmenting(TensorDataset(x, y)): update(optimizer, *batch)
    """
    evidence, findings = diagnosed(record, PRELUDE, SGD, script)
    top = findings[0]
    assert [finding.hypothesis.summary for finding in findings[1:] if finding.is_measured] == []
    assert (top.cause, top.where.text) == ("data_loading", "time.sleep(0.01)")
    assert evidence.verdict.phases["data"] > 0.6
    assert evidence.account.bound == "input"


LOOP = """
import random
schedule, rate, noise = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0), 1.0, 0
def table(size): return torch.arange(size) / size
while True:
    {before}
    update(optimizer, x + noise + torch.randn(1))
    {after}
"""


def experiment(record, how, before="pass", after="pass"):
    """Apply an experiment to the statement that is not `pass`.

    Return whether the weights stay the same, and whether each reused value differed from a fresh one.
    """
    script = PRELUDE + SGD + LOOP.format(before=before, after=after)
    evidence = Evidence(record(script, steps=5, seed=0))
    line_after_update = script.count("\n")
    line = line_after_update if before == "pass" else line_after_update - 2
    where = replace(evidence.owners.trained.site, line=line)
    control_edits = (evidence.edit(Experiment.CONTROL, where),) if how == Experiment.THROTTLE else ()
    control = record(script, change=Change({}, control_edits), steps=70, seed=0)
    treated = record(script, change=Change({}, (evidence.edit(how, where),)), steps=70, seed=0)
    pair = [control, treated]
    return same_weights([pair, pair]), [event.differs for event in treated.events(Reused)]


@pytest.mark.parametrize(
    ("statement", "same"),
    [
        ({"after": "best = model(x).sum().item()"}, True),
        ({"after": "print(torch.rand(9), random.random())"}, True),  # it draws numbers, and is not needed for that
        ({"after": "for row in x:\n        print(row)"}, True),
        ({"after": "schedule.step(1.0)"}, False),
        ({"before": "noise = torch.randn(8)"}, False),  # its control must not repeat the batch too
    ],
)
def test_throttling_keeps_the_weights_only_if_the_update_does_not_need_it(record, statement, same):
    assert experiment(record, Experiment.THROTTLE, **statement) == (same, [False])


@pytest.mark.parametrize(
    ("before", "differs"),
    [("noise = table(8)", False), ("noise = torch.randn(8)", True), ("optimizer.zero_grad()", True)],
)
def test_a_value_is_kept_only_if_it_comes_out_the_same(record, before, differs):
    assert experiment(record, Experiment.MEMOIZE, before) == (True, [differs])


def test_short_stretches_of_python_are_not_charged_to_the_torch_calls_after_them(record):
    script = """
        for step in range(150):
            for _ in range(40):
                sum(number for number in range(3000))
                torch.tensor(1)
            update(optimizer)
    """
    top = diagnosed(record, PRELUDE, SGD, script, steps=150)[0].account.rows[0]
    assert top.where.text.startswith("sum(")
    assert top.share > 0.5
