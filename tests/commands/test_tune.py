"""`paceline tune` from end to end, on small real trainings."""

import subprocess

import optuna
import pytest

import paceline as api
from support import PRELUDE, SGD, command, paceline, read, write_script

pytestmark = pytest.mark.slow

# Only "good" may win: the others collapse late, learn nothing, diverge, run out of memory, hang or are hopeless.
MODES = """
import sys, time
mode = sys.argv[2]
optimizer.param_groups[0]["lr"] = {"lazy": 0.0, "nan": 1e9}.get(mode, 0.2)
for step in range(150):
    if mode == "crash" and step == 20: raise torch.cuda.OutOfMemoryError("CUDA out of memory: boom")
    time.sleep(999 * (mode == "stuck" and step == 20))
    update(optimizer)
    late = 0.05 if step >= 135 else 0
    time.sleep({"plain": 0.012, "good": 0.003, "collapse": late, "hopeless": 0.1}.get(mode, 0))
"""
TWO_FLAGS = """
import sys, time
for _ in range(20):
    update(optimizer)
    time.sleep(float(sys.argv[1]) + float(sys.argv[2]))
"""


def test_the_winner_is_sustained_feasible_confirmed_and_can_be_applied(tmp_path):
    write_script(tmp_path, PRELUDE, SGD, MODES)
    modes = '["plain", "good", "collapse", "lazy", "nan", "crash", "stuck", "hopeless"]'
    (tmp_path / "space.toml").write_text(f"mode = {modes}\nworkers = [0, 2]\n")
    script, options = ["train.py", "--mode", "{mode}"], ["--space", "space.toml", "--trials", 4, "--hang-after", 6]
    done = paceline("tune", *options, "--json", "out.json", *script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Left out: workers, since it needs a training DataLoader" in done.stdout
    assert paceline("resume", "--trials", 12, "--json", "out.json", cwd=tmp_path).returncode == 0

    result = read(tmp_path / "out.json")
    assert result["best"] == {"mode": "good"}
    assert result["speedup"]["value"] > 1.5
    assert result["trials"] == 8
    trials = {trial["settings"].get("mode", "plain"): trial for trial in result["trial_results"]}
    assert trials["plain"]["number"] == 0
    assert "boom" in trials["crash"]["reason"]
    assert trials["stuck"]["reason"].startswith("hung: it made no step for 6 s")
    states = {mode: trials[mode]["state"] for mode in ("lazy", "nan", "crash", "hopeless")}
    assert states == {"lazy": "infeasible", "nan": "infeasible", "crash": "failed", "hopeless": "pruned"}
    study = optuna.load_study(study_name=result["optuna_study"], storage=f"sqlite:///{tmp_path}/.paceline/optuna.db")
    assert study.best_params == {"mode": "good"}
    assert len(study.trials) == 8

    applied = paceline("run", "--settings", result["settings_file"], "--json", "run.json", *script, cwd=tmp_path)
    assert applied.returncode == 0
    assert read(tmp_path / "run.json")["settings"]["asked"] == {"mode": "good"}

    server = subprocess.Popen(
        command("ui", "--optuna", "--no-browser"), cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    try:
        assert "The Optuna dashboard is at http://127.0.0.1" in server.stdout.readline()
    finally:
        server.terminate()
        server.communicate(timeout=60)


def test_same_result_admits_a_flag_of_the_scripts_own_only_if_the_loss_stays(tmp_path):
    loop = """
        import sys, time
        optimizer.param_groups[0]["lr"] = 0.2 if sys.argv[1] == "bold" else 0.01
        for _ in range(30):
            update(optimizer)
            time.sleep({"plain": 0.03, "prompt": 0.006}.get(sys.argv[1], 0))
    """
    script = api.Workload(script=write_script(tmp_path, PRELUDE, SGD, loop), args=["{run-mode}", "{batch_size}"])
    searched = {"run_mode": ["plain", "prompt", "bold"], "batch_size": [8, 16]}
    result = api.tune(script, space=searched, same_result=True, home=tmp_path, quiet=True)
    assert result.best == {"run-mode": "prompt"}
    assert "arithmetic" in result.left_out["batch_size"]
    assert "it changes the loss (--same-result)" in result.trial_results["reason"].tolist()


def test_a_flag_that_gains_nothing_is_not_recommended_beside_one_that_does(tmp_path):
    write_script(tmp_path, PRELUDE, SGD, TWO_FLAGS)
    (tmp_path / "space.toml").write_text("wait = [0.03, 0.004]\ncost = [0.006, 0.009]\n")
    script = ["train.py", "{wait}", "{cost}"]
    assert paceline("tune", "--space", "space.toml", "--trials", 1, *script, cwd=tmp_path).returncode == 0
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/.paceline/optuna.db")
    study.enqueue_trial({"wait": 0.004, "cost": 0.009})
    study.enqueue_trial({"wait": 7})
    done = paceline("resume", "--trials", 2, "--json", "out.json", cwd=tmp_path)
    result = read(tmp_path / "out.json")
    assert result["trial_results"][1]["settings"] == {"wait": 0.004, "cost": 0.009}, done.stderr
    assert result["best"] == {"wait": 0.004}
    assert study.trials[2].state.name == "FAIL"
    assert "lies outside the space" in done.stdout
