"""A script in an environment of its own, with the oldest Python and torch that the docs claim."""

import pytest

from support import PRELUDE, ROOT, SGD, paceline, read, write_script

PYTHON = ROOT / ".venv" / "oldest" / "bin" / "python"
LEAK = """
import time
for _ in range(12):
    for batch in DataLoader(TensorDataset(x, y), batch_size=8):
        model[1].register_forward_hook(lambda *_: time.sleep(0.0004))
        update(optimizer, *batch)
"""


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON.exists(), reason="`make test-slow` installs it, where there is a Python 3.10")
@pytest.mark.parametrize(("command", "status"), [("run", "suspected"), ("diagnose", "proven")])
def test_it_is_measured_whole(tmp_path, command, status):
    write_script(tmp_path, PRELUDE, SGD, LEAK)
    done = paceline(command, "--python", PYTHON, "--set", "threads=1", "--json", "out.json", "train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "probe failed" not in done.stdout + done.stderr, done.stderr
    result = read(tmp_path / "out.json")
    versions = result["environment"]["versions"]
    leak = next(finding for finding in result["findings"] if finding["cause"] == "hook_leak")
    assert versions["python"].startswith("3.10.")
    assert versions["torch"].startswith("2.3.0")
    assert (result["steps"], leak["status"]) == (96, status)
    assert result["rate"]
    assert result["account"]
    starts = {read(path)["start"] for path in tmp_path.glob(".paceline/studies/*/runs/0*/run.json")}
    assert starts <= {"python", "fork"}
