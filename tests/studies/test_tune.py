import subprocess

import optuna
import pytest

from paceline import UsageError
from paceline.studies import space
from support import PRELUDE, SGD, command, paceline, read, write_script

# Only "good" may win: the others collapse late, learn nothing, diverge, crash or are hopeless.
MODES = """
import sys, time
mode = sys.argv[2]
optimizer.param_groups[0]["lr"] = {"lazy": 0.0, "nan": 1e9}.get(mode, 0.2)
for step in range(150):
    assert mode != "crash" or step < 20, "boom"
    update(optimizer)
    late = 0.05 if step >= 135 else 0
    time.sleep({"plain": 0.012, "good": 0.003, "collapse": late, "hopeless": 0.1}.get(mode, 0))
"""


def test_the_winner_is_sustained_feasible_confirmed_and_can_be_applied(tmp_path):
    write_script(tmp_path, PRELUDE, SGD, MODES)
    modes = '["plain", "good", "collapse", "lazy", "nan", "crash", "hopeless"]'
    (tmp_path / "space.toml").write_text(f"mode = {modes}\nworkers = [0, 2]\n")
    script = ["train.py", "--mode", "{mode}"]
    done = paceline("tune", "--space", "space.toml", "--trials", 4, "--json", "out.json", *script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Left out: workers, since it needs a training DataLoader" in done.stdout
    assert paceline("resume", "--trials", 12, "--json", "out.json", cwd=tmp_path).returncode == 0

    result = read(tmp_path / "out.json")
    assert result["best"] == {"mode": "good"} and result["speedup"]["low"] > 1.5 and result["trials"] == 7
    trials = {one["settings"].get("mode", "plain"): one for one in result["trial_results"]}
    assert trials["plain"]["number"] == 0 and "boom" in trials["crash"]["reason"]
    states = {mode: trials[mode]["state"] for mode in ("lazy", "nan", "crash", "hopeless")}
    assert states == {"lazy": "infeasible", "nan": "infeasible", "crash": "failed", "hopeless": "pruned"}
    study = optuna.load_study(study_name=result["optuna_study"], storage=f"sqlite:///{tmp_path}/.paceline/optuna.db")
    assert study.best_params == {"mode": "good"} and len(study.trials) == 7

    applied = paceline("run", "--settings", result["settings_file"], "--json", "run.json", *script, cwd=tmp_path)
    assert applied.returncode == 0 and read(tmp_path / "run.json")["settings"]["asked"] == {"mode": "good"}

    server = subprocess.Popen(
        command("ui", "--optuna", "--no-browser"), cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    try:
        assert "The Optuna dashboard is at http://127.0.0.1" in server.stdout.readline()
    finally:
        server.terminate()
        server.communicate()


@pytest.mark.parametrize(
    "typed",
    [
        b'\xef\xbb\xbfThreads = [1, "2"]\r\nDTYPE = ["BF16", "fp32"]\r\n',
        b'[space]\nnum-threads = "1, 2"\ndtype = ["torch.bfloat16", "float32", "bf16"]\n',
        'threads = [1, 2]\ndtype = ["bf16", "float32"]'.encode("utf-16"),
    ],
)
def test_a_space_file_is_read_as_people_type_it(tmp_path, typed):
    (tmp_path / "space.toml").write_bytes(typed)
    assert space.parse(tmp_path / "space.toml", ()) == {"threads": [1, 2], "dtype": ["bfloat16", "float32"]}


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("treads = [1]", "Did you mean threads"),
        ("threads = [0, 1]", "threads must be a whole number from 1"),
        ('dtype = ["int8"]', "float32, bfloat16 or float16"),
        ("threads = []", "threads needs from 1"),
        ("threads = {low = 4, high = 2}", "threads must be a list, or a range"),
        ("dtype = {low = 16, high = 32}", "dtype must be a list, or a range"),
        ("workers = {low = 0, high = 4, log = true}", "above 0"),
        ("replay_batch = [true, false]", "serves only to measure"),
        ("", "empty"),
    ],
)
def test_a_wrong_space_is_refused_by_file_and_key(tmp_path, typed, words):
    (tmp_path / "space.toml").write_text(typed)
    with pytest.raises(UsageError, match=rf"space\.toml: .*{words}"):
        space.parse(tmp_path / "space.toml", ())
