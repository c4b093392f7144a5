"""`paceline diagnose` from end to end, on small real trainings."""

import re

import pytest

import paceline as api
from support import PRELUDE, SGD, mlflow_runs, paceline, read, write_script

pytestmark = pytest.mark.trains

TWO_FAULTS = """
import pathlib, time
for step in range(100):
    model[1].register_forward_hook(lambda *_: time.sleep(0.0004))
    update(optimizer)
    if step % 10 == 9:
        time.sleep(0.05)
pathlib.Path("checkpoint.txt").write_text("from a trial")
"""
ENDLESS = """
import time
for step in range(10**9):
    if 400 <= step < 440:
        model.register_forward_hook(lambda *_: time.sleep(0.001))
    update(optimizer)
    time.sleep(0.002)
"""


@pytest.mark.slow
def test_two_faults_are_both_reported_and_the_users_files_are_left_alone(tmp_path):
    script = write_script(tmp_path, PRELUDE, SGD, TWO_FAULTS)
    (tmp_path / "checkpoint.txt").write_text("real")
    done = paceline("diagnose", "--set", "threads=1", "--json", "out.json", "train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result, lines = read(tmp_path / "out.json"), script.read_text().splitlines()
    hooks, stalls = result["findings"][:2]
    assert (hooks["cause"], hooks["status"], hooks["same_result"]) == ("hook_leak", "proven", True)
    assert hooks["speedup"]["low"] > 1.1
    assert "register_forward_hook" in lines[hooks["where"]["line"] - 1]
    assert stalls["cause"] == "blocking_call"
    assert stalls["status"] in ("located", "proven")
    assert lines[stalls["where"]["line"] - 1].strip() == "time.sleep(0.05)"
    assert re.search(r"PROVEN +Hooks pile up: 1 -> 100", done.stdout)
    assert "Not measured" in done.stdout
    assert (tmp_path / "checkpoint.txt").read_text() == "real"

    again = api.load(home=tmp_path / ".paceline")
    assert again.to_dict() == result
    assert list(again.findings["cause"][:2]) == ["hook_leak", "blocking_call"]
    client, runs = mlflow_runs(tmp_path / ".paceline")
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert parent.data.tags["cause"] == "hook_leak"
    assert len(runs) == result["runs"]["planned"] + 1
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(parent.info.run_id)]


@pytest.mark.slow
def test_a_real_run_gives_suspects_which_from_then_proves_inside_the_slow_process(tmp_path):
    write_script(tmp_path, PRELUDE, SGD, ENDLESS)
    ran = paceline("run", "--set", "threads=1", "--steps", 520, "--json", "run.json", "train.py", cwd=tmp_path)
    found = [(finding["cause"], finding["status"]) for finding in read(tmp_path / "run.json")["findings"]]
    assert found[0] == ("growing_work", "located")
    assert ("hook_leak", "suspected") in found
    assert "paceline diagnose --from run-train-1 train.py" in ran.stderr

    words = ["diagnose", "--from", "run-train-1", "--budget", 60, "--json", "out.json", "train.py"]
    assert paceline(*words, cwd=tmp_path, timeout=120).returncode == 0
    top = read(tmp_path / "out.json")["findings"][0]
    assert (top["cause"], top["status"]) == ("hook_leak", "proven")

    other = write_script(tmp_path, PRELUDE, name="other.py")
    with pytest.raises(api.UsageError, match=r"is a run of train\.py, not of other\.py"):
        api.diagnose(other, from_run="run-train-1", home=tmp_path / ".paceline")


def test_a_steady_waste_leads_with_the_account_and_is_proven_by_its_weights(tmp_path):
    loop = """
        def positions(size):
            sorted(range(100_000), key=str)
            return torch.arange(size) / size
        for step in range(80):
            offset = positions(8)
            update(optimizer, x + offset)
    """
    write_script(tmp_path, PRELUDE, SGD, loop)
    done = paceline("diagnose", "--set", "threads=1", "--json", "out.json", "train.py", cwd=tmp_path)
    result = read(tmp_path / "out.json")
    top, row = result["findings"][0], result["account"][0]
    assert (top["cause"], top["status"]) == ("repeated_work", "proven"), done.stdout
    assert "the same weights" in top["evidence"], done.stdout
    assert row["kind"] == "input"
    assert row["where"] == top["where"]
    assert top["ceiling"] > 2
    assert sum(row["share"] for row in result["account"]) == pytest.approx(1, abs=1e-3)
    assert done.stdout.index("The average step takes") < done.stdout.index("PROVEN")
    again = api.load(home=tmp_path / ".paceline")
    assert "| input |" in again.to_markdown()
    assert 'class="annotated"' in again.to_html()
    assert any(run.data.metrics.get("account/input", 0) > 0.5 for run in mlflow_runs(tmp_path / ".paceline")[1])
