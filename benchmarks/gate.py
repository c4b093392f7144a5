"""How often does `compare --fail-if-slower 10` let an unchanged script pass?"""

import functools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import common
from harness import Benchmark, count_of

SCRIPTS = {
    "whole": """
rows, labels = torch.randn(256, 64), torch.randint(10, (256,))
for _ in range(1500):
    step(rows, labels)
""",
    "endless": """
data = torch.utils.data.TensorDataset(torch.randn(20_000, 64), torch.randint(10, (20_000,)))
for epoch in range(10**6):
    for batch in torch.utils.data.DataLoader(data, batch_size=128, shuffle=True):
        step(*batch)
    with torch.no_grad():
        model(data.tensors[0])
""",
}

TITLES = {"whole": "1,500 steps, run whole", "endless": "Endless epochs, cut at an epoch's end"}
REPEATS = 5
BUDGET_SECONDS = 100


def measure(script):
    options = ["--budget", str(BUDGET_SECONDS), "--fail-if-slower", "10"]
    with tempfile.TemporaryDirectory() as folder:
        for name in ("old.py", "new.py"):
            Path(folder, name).write_text(common.MLP + SCRIPTS[script])
        started = time.monotonic()
        command = [*common.PACELINE, "compare", *options, "old.py", "new.py"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
    return {"script": script, "exit_code": done.returncode, "seconds": time.monotonic() - started}


def table(results):
    rows = [["Script", "Passed", "Failed", "Median time"]]
    for script, title in TITLES.items():
        tries = [result for result in results.values() if result["script"] == script]
        if tries:
            passed = count_of(result["exit_code"] == 0 for result in tries)
            failed = count_of(result["exit_code"] == 1 for result in tries)
            rows.append([title, passed, failed, f"{statistics.median(result['seconds'] for result in tries):.0f} s"])
    return rows


PIECES = {f"{name} {number + 1}": functools.partial(measure, name) for number in range(REPEATS) for name in SCRIPTS}
BENCHMARK = Benchmark("gate", PIECES, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
