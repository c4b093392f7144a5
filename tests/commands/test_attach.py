"""`paceline attach` on real trainings that were started with plain `python`."""

import contextlib
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from made_jobs import JOINED, TORCHRUN
from paceline.commands.attach import processes, spy
from support import BIN, PRELUDE, SGD, alive, command, paceline, read, wait_for, write_script

LOOP = """
    open("begun", "w").close()
    update(optimizer)
"""
SLOW_ROWS = """
import json
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 10**6
    def __getitem__(self, index):
        for _ in range(30): json.loads(json.dumps(list(range(2000))))
        return x[0], y[0]
torch.set_num_threads(1)
for a, b in DataLoader(Rows(), num_workers=1):
    for _ in range(3): update(optimizer, a, b)
    open("begun", "w").close()
"""


@contextlib.contextmanager
def training(folder, *words, **options):
    """Start a command, yield its process once it trains, and kill it with its children afterwards."""
    process = psutil.Popen([*map(str, words)], cwd=folder, **options)
    try:
        wait_for((folder / "begun").exists)
        yield process
    finally:
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.Error):
                member.kill()
        process.wait()


def attached(folder, pid, **options):
    """Run `paceline attach`, and return its text and its JSON."""
    done = paceline("attach", "--seconds", 3, "--json", folder / "out.json", pid, cwd=folder.parent, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout, read(folder / "out.json")


@pytest.fixture
def with_workers(tmp_path_factory):
    """A training with a slow loader worker. It is not shared: it fills a core that other tests need."""
    folder = tmp_path_factory.mktemp("a 'folder' ü")
    write_script(folder, PRELUDE, SGD, SLOW_ROWS)
    words = [sys.executable, "-u", "-W", "ignore", "train.py", "a b", "--token", "hunter2hunter2"]
    with training(folder, *words, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        yield folder, process


@pytest.mark.trains
def test_the_line_in_a_worker_is_named_from_any_of_its_processes_with_the_command_that_proves_it(with_workers):
    folder, process = with_workers
    text, result = attached(folder, process.children()[0].pid)
    top = result["findings"][0]
    assert (top["cause"], top["status"], result["pid"]) == ("data_loading", "located", process.pid)
    assert "json.loads" in top["where"]["text"]
    assert result["account"][0]["where"] == top["where"]
    assert sum(row["share"] for row in result["account"]) == pytest.approx(1, abs=1e-3)
    assert (result["steps"], result["step_ms"], result["account"][0]["ms"]) == (None, None, None)
    assert result["outside"]["cpu_cores"] > 0.3
    assert "hunter2" not in text + str(result)
    shown = subprocess.run(
        ["sh", "-c", 'paceline() { printf "%s|" "$PWD" "$OMP_NUM_THREADS" "$@"; }; ' + result["fix_with"]],
        capture_output=True,
        text=True,
    )
    assert shown.stdout == f"{folder}|1|fix|train.py|a b|--token|***|"
    assert alive([process])


GREEDY_THREAD = """
import threading
def monitor():
    while True: best = max(n * 2 for n in range(10**5))
threading.Thread(target=monitor, daemon=True).start()
torch.set_num_threads(1)
while True:
"""


@pytest.mark.trains
def test_a_thread_that_holds_the_gil_is_suspected(tmp_path):
    write_script(tmp_path, PRELUDE, SGD, GREEDY_THREAD + LOOP.lstrip("\n"))
    with training(tmp_path, sys.executable, "train.py") as process:
        top = attached(tmp_path, process.pid)[1]["findings"][0]
    assert (top["cause"], top["status"]) == ("blocking_call", "suspected")
    assert "max(" in top["where"]["text"]


@pytest.mark.trains
def test_with_no_pid_it_lists_each_training_once(with_workers, tmp_path):
    text = paceline("attach", "--json", "out.json", cwd=tmp_path).stdout
    listed = read(tmp_path / "out.json")["processes"]
    (own,) = (entry for entry in listed if "train.py a b" in entry["command"])
    assert (own["pid"], own["processes"]) == (with_workers[1].pid, 2)
    assert "hunter2" not in text


@pytest.mark.trains
def test_a_killed_attach_leaves_no_spy_and_the_training_was_never_stopped(with_workers):
    folder, process = with_workers
    attach = psutil.Popen(command("attach", "--seconds", 60, process.pid), env=os.environ | {"TMPDIR": str(folder)})

    def both_spies():
        children = attach.children()
        return children if len(children) == 2 else None

    spies = wait_for(both_spies)
    states = {process.status() for _ in range(20_000)}
    attach.kill()
    attach.wait()
    wait_for(lambda: not alive(spies), 5)
    assert not {*states, process.status()} & {psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP}


@pytest.mark.trains
def test_where_ptrace_is_denied_it_says_what_would_allow_it_and_gives_the_rest(with_workers):
    if os.getuid() or not shutil.which("setpriv"):
        pytest.skip("it needs root and setpriv, to give the right up")
    folder, process = with_workers
    words = command("attach", "--seconds", 1, "--json", folder / "out.json", process.pid)
    done = subprocess.run(["setpriv", "--bounding-set=-sys_ptrace", *words], capture_output=True, text=True)
    result = read(folder / "out.json")
    assert (result["account"], result["samples"]) == ([], None)
    assert "SYS_PTRACE" in done.stdout
    assert result["outside"]["cpu_cores"] > 0.3
    assert " fix train.py " in result["fix_with"]


@pytest.mark.parametrize(("scope", "advice"), [("1", "ptrace_scope=0"), ("3", "until a reboot"), ("0", "sudo again")])
def test_the_advice_follows_the_kernels_rule(tmp_path, monkeypatch, scope, advice):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (tmp_path / "proc/sys/kernel/yama").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/yama/ptrace_scope").write_text(scope + "\n")
    assert advice in spy.explain_read_error("Permission Denied: Try running again", 1, "again", tmp_path)


@pytest.mark.parametrize(
    ("typed", "left"),
    [
        ("-uB -X dev a.py -u", "a.py -u"),
        ("-um pkg.train 1", "-m pkg.train 1"),
        ("-Wignore -mpkg", "-m pkg"),
        ("-c 1", ""),
    ],
)
def test_the_interpreters_own_options_are_left_out(typed, left):
    assert processes.without_python_options(typed.split()) == left.split()


@pytest.mark.slow
def test_time_in_backward_is_blamed_on_nothing(tmp_path):
    costly = "torch.set_num_threads(1)\nbig = nn.Embedding(400_000, 64)\n"
    write_script(tmp_path, PRELUDE, SGD, costly, "while True:\n    big(torch.tensor([1])).sum().backward()" + LOOP)
    with training(tmp_path, sys.executable, "train.py") as process:
        text, result = attached(tmp_path, process.pid)
    assert (result["account"][0]["where"], result["account"][0]["detail"]) == (None, "the backward pass")
    assert not any(finding["where"] for finding in result["findings"])
    assert "cannot be seen from outside" in " ".join(text.split())


@pytest.mark.slow
def test_the_rank_that_the_others_wait_for_is_named_with_its_line(tmp_path):
    write_script(tmp_path, JOINED, "while True:\n    time.sleep(0.04 * rank)" + LOOP)
    with training(tmp_path, BIN / "torchrun", *TORCHRUN[1:], "train.py") as process:
        _, result = attached(tmp_path, process.children()[0].pid)
    assert (result["straggler"], result["findings"][0]["rank"], len(result["ranks"])) == (1, 1, 2)
    assert result["findings"][0]["where"]["text"] == "time.sleep(0.04 * rank)"
    assert result["diagnose_with"].endswith("paceline diagnose torchrun --nproc-per-node 2 train.py")
