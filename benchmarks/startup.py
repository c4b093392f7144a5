"""How long Paceline and its peers keep a user waiting, before a short script trains and after it has ended.

python benchmarks/startup.py [--repeats 7]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common

SCRIPT = """
batch, target = torch.randn(256, 64), torch.randint(10, (256,))
began = time.time()
for _ in range(500):
    step(batch, target)
open(os.environ["TIMES"], "w").write(f"{began} {time.time()}")
"""


def seconds_for(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def waits(command, source, verdict, folder):
    """Until the training begins; from its end to the verdict; and from its end to the exit."""
    Path(folder, "train.py").write_text(common.MLP + source + SCRIPT)
    times, said, started = Path(folder, "times"), None, time.time()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"TIMES": str(times), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([*command, "train.py"], cwd=folder, env=environment, **pipes) as process:
        for line in process.stdout:
            said = said or (verdict in line and time.time())
    began, ended = map(float, times.read_text().split())
    return began - started, (said or time.time()) - ended, time.time() - ended


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = range(parser.parse_args().repeats)
    for name, command in {
        "python -c pass": [sys.executable, "-c", "pass"],
        "import paceline": [sys.executable, "-c", "import paceline"],
        "paceline --help": [common.BIN / "paceline", "--help"],
    }.items():
        print(f"{name:18}{statistics.median(seconds_for(command) for _ in repeats):.3f} s")
    tools = {"python": ([sys.executable], "", "\0"), "paceline run": ([*common.PACELINE, "run"], "", "train.py ")}
    if common.installed("train_doctor"):
        tools["train-doctor"] = common.TRAIN_DOCTOR, "", "step time"
    if common.installed("traceml_ai"):
        tools["TraceML"] = common.traceml(), common.TRACED, "Verdict"
    with tempfile.TemporaryDirectory() as folder:
        rounds = [{name: waits(*tool, folder) for name, tool in tools.items()} for _ in repeats]
    for name in tools:
        later = statistics.median(one[name][0] - one["python"][0] for one in rounds)
        verdict, gone = (statistics.median(one[name][part] for one in rounds) for part in (1, 2))
        behind = statistics.median(one[name][1] - one["python"][2] for one in rounds)
        print(
            f"{name:18}trains {later:+.2f} s later; verdict {behind:+.2f} s after python would have exited; "
            f"after the last step: verdict {verdict:.2f} s, exit {gone:.2f} s"
        )


if __name__ == "__main__":
    main()
