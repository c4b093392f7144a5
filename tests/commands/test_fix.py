"""`fix`, `compare --commits` and `tune`'s patch, as users run them."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

import paceline as api
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.trial import run_trial
from paceline.core.workload.prepare import prepare
from paceline.probe.instruments.weights import Fingerprint
from paceline.storage.recording.recording import Recording
from support import PRELUDE, SGD, git, mlflow_runs, paceline, read, write_script

HELPERS = """
import time
def table(size):
    total = sum(number * number for number in range(300_000))
    return total % size
def save(step):
    time.sleep(0.02)
"""
TWO_WASTES = """
from helpers import save, table
for step in range(30):
    offset = table(7)
    last = update(optimizer, x + offset)
    save(step)
print(last)
"""
WAITING = "import time\nfor step in range(30):\n    update(optimizer)\n    time.sleep(0.03)\n"


def output(folder):
    return subprocess.run([sys.executable, "train.py"], cwd=folder, capture_output=True, check=True).stdout


@pytest.mark.slow
def test_two_wastes_get_one_patch_that_applies_and_keeps_the_result(tmp_path, page, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_script(tmp_path, HELPERS, name="helpers.py")
    script = write_script(tmp_path, "# <b>é</b>\n", PRELUDE, SGD, TWO_WASTES)
    script.write_bytes(original := script.read_bytes().replace(b"\n", b"\r\n"))
    done = paceline("fix", "--set", "threads=1", "--json", "out.json", "train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert script.read_bytes() == original, done.stderr
    result, before = read(tmp_path / "out.json"), output(tmp_path)
    assert {change["where"]["text"]: change["tier"] for change in result["changes"]} == {
        "offset = table(7)": "exact",
        "save(step)": "behaviour",
    }, done.stdout
    assert result["speedup"]["low"] > 2
    assert f"Apply it:  {result['apply_with']}" in done.stdout

    subprocess.run(result["apply_with"], shell=True, cwd=tmp_path, check=True)
    assert output(tmp_path) == before
    assert script.read_bytes().count(b"\n") == script.read_bytes().count(b"\r\n")
    assert api.load(home=tmp_path / ".paceline").to_dict() == result  # though the file has changed since
    client, runs = mlflow_runs(tmp_path / ".paceline")
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert "fix.patch" in [artifact.path for artifact in client.list_artifacts(parent.info.run_id)]
    page.goto((tmp_path / ".paceline" / "studies" / result["study"] / "report.html").as_uri())
    assert "+offset = table(7)" in page.locator(".diff .added").all_inner_texts()


@pytest.mark.slow
def test_anyones_patches_are_proven_or_refuted(tmp_path):
    script = write_script(tmp_path, PRELUDE, SGD, WAITING)
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    ideas = {
        "good": ("0.03", "0.003"),
        "short": ("range(30)", "range(3)"),
        "broken": ("    update(optimizer)\n", "    1 / 0\n"),
    }
    for name, edit in ideas.items():
        script.write_text(script.read_text().replace(*edit))
        (tmp_path / f"{name}.patch").write_text(git(tmp_path, "diff"))
        git(tmp_path, "checkout", "train.py")
    words = [word for name in ideas for word in ("--try", f"{name}.patch")]
    done = paceline(
        "fix", *words, "--same-result", "--set", "threads=1", "--json", "out.json", "train.py", cwd=tmp_path
    )
    result = read(tmp_path / "out.json")
    assert [(change["summary"], change["tier"]) for change in result["changes"]] == [("good.patch", "exact")], (
        done.stdout
    )
    reasons = {attempt["summary"]: attempt["reason"] for attempt in result["tried"]}
    assert "number of steps" in reasons["short.patch"]
    assert "ZeroDivisionError" in reasons["broken.patch"]


@pytest.mark.slow
def test_two_commits_are_compared_by_statement_and_the_work_tree_is_left_alone(tmp_path):
    git(tmp_path, "init")
    for loop in (
        WAITING.replace("0.03", "0.005"),
        "\n\n\n" + WAITING.replace("0.03", "0.005") + "    time.sleep(0.02)\n",
    ):
        script = write_script(tmp_path, PRELUDE, SGD, loop)
        git(tmp_path, "add", "train.py")
        git(tmp_path, "commit", "-m", "next")
    script.write_text("raise SystemExit('work in progress')")
    words = ["--commits", "HEAD~1", "HEAD", "--repeats", 4, "--set", "threads=1", "--json", "out.json"]
    done = paceline("compare", *words, "train.py", cwd=tmp_path)
    result = read(tmp_path / "out.json")
    assert [arm["name"].split()[0] for arm in result["arms"]] == ["HEAD~1", "HEAD"]
    assert result["arms"][1]["answer"] == "slower"
    top = result["statements"][0]
    assert (top["where"]["text"], top["was"]) == ("time.sleep(0.02)", None)
    assert "time.sleep(0.02)" in done.stdout
    assert "work in progress" in script.read_text()


@pytest.mark.slow
def test_two_stored_runs_are_compared_with_no_interval(tmp_path):
    for pause in ("0.005", "0.05"):
        write_script(tmp_path, PRELUDE, SGD, WAITING.replace("0.03", pause))
        assert paceline("run", "--set", "threads=1", "train.py", cwd=tmp_path).returncode == 0
    done = paceline("compare", "run-train-1", "run-train-2", "--json", "out.json", cwd=tmp_path)
    result = read(tmp_path / "out.json")
    assert "run-train-2 is slower than run-train-1" in done.stdout
    assert result["arms"][1]["speedup"]["low"] is None
    assert [result["statements"][0][side]["text"] for side in ("was", "where")] == [
        "time.sleep(0.005)",
        "time.sleep(0.05)",
    ]


@pytest.mark.slow
def test_tune_ends_in_the_patch_that_it_timed(tmp_path):
    loop = "import gc\nfor step in range(14):\n    update(optimizer)\n    gc.collect()\n"
    script = write_script(tmp_path, PRELUDE, SGD, loop)
    result = api.tune(
        script, space={"quiet_gc": [False, True]}, settings={"threads": 1}, home=tmp_path / "home", quiet=True
    )
    assert result.best == {"quiet_gc": True}
    assert "Written as a patch" in str(result)
    subprocess.run(result.apply_with, shell=True, check=True)
    assert "gc" not in script.read_text()


@pytest.mark.parametrize("sandbox", ["", "interception"])
def test_a_trial_imports_replaced_files_though_compiled_ones_are_there(tmp_path, fork_server, sandbox, monkeypatch):
    for name in ("old", "gone"):
        write_script(tmp_path, "value = 1", name=f"{name}.py")
    script = write_script(
        tmp_path, "import old, new, importlib.util\nprint(old.value, new.value, importlib.util.find_spec('gone'))"
    )
    subprocess.run([sys.executable, "-c", "import old, gone"], cwd=tmp_path, check=True)
    files = {"old.py": b"value = 2", "new.py": b"value = 3", "gone.py": None}
    program = replace(prepare(script), replaced={str(tmp_path / name): content for name, content in files.items()})
    monkeypatch.setenv("PACELINE_GUARD", sandbox) if sandbox else None
    run_trial(Request(program=program, arm="test"), tmp_path / "run", os.environ, fork_server)
    assert (tmp_path / "run" / "stdout.txt").read_text() == "2 3 None\n", (tmp_path / "run" / "stderr.txt").read_text()
    assert (tmp_path / "old.py").read_text() == (tmp_path / "gone.py").read_text() == "value = 1"
    assert not (tmp_path / "new.py").exists()


def test_a_bare_run_has_the_same_steps_losses_and_weights_and_claims_no_more(tmp_path, fork_server):
    loop = "for _ in range(3):\n    for a, b in DataLoader(TensorDataset(x, y), 8):\n        update(optimizer, a, b)\n"
    program = prepare(write_script(tmp_path, PRELUDE, SGD, loop))
    for name in ("full", "bare"):
        request = Request(program=program, arm=name, steps=20, bare=name == "bare")
        run_trial(request, tmp_path / name, os.environ, fork_server)
    full, bare = Recording(tmp_path / "full"), Recording(tmp_path / "bare")
    assert bare.step_count == 20
    assert bare.steps["loss"].tolist() == full.steps["loss"].tolist()
    assert bare.events(Fingerprint)[0].sums == full.events(Fingerprint)[0].sums
    unseen = ["data", "forward", "samples"]
    assert bare.steps[unseen].isna().all(axis=None)
    assert full.steps[unseen].notna().all(axis=None)


def test_a_function_cannot_be_patched(tmp_path):
    with pytest.raises(api.UsageError, match="needs a script or a module"):
        api.fix(print, home=tmp_path)
