"""Does `paceline attach` name the guilty line of a running script, how soon, and at what cost to it?

    python benchmarks/attach.py [NAME ...] [--cases FOLDER] [--rounds 3]

Each script in cases/reported/ has its last loop lengthened, and is started with plain `python`. The first finding must
be an accepted line; a healthy script must get none, and a finding with a wrong line counts against it.
Its cost is the CPU time of `attach` and py-spy, as a share of one core; and what the training loses, over `--rounds`
looks with a pause before and after each.
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import common
import corpus
from diagnoses import is_accepted
from paceline.analysis.statistics import mean_interval

# Counts the updates in a file that is mapped into memory.
COUNT = """
import mmap
from torch.optim.optimizer import register_optimizer_step_post_hook
with open("count", "r+b") as file:
    count = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
def add(*_):
    count[0] += 1
register_optimizer_step_post_hook(add)
"""


def lengthened(text):
    """The outermost loop around the backward pass goes on for ever; a loader's, by more epochs."""
    lines = text.splitlines()
    at = next(n for n, line in enumerate(lines) if ".backward(" in line)
    loops = [n for n, line in enumerate(lines) if re.match(r"\s*for (step|epoch) in range|\s*for .* in loader:", line)]
    first = next((n for n in loops if n < at), loops[-1])
    endless = re.sub(r"range\(.*\):", "range(10**9):", lines[first])
    lines[first] = endless.replace(" in loader:", " in (one for _ in range(10**9) for one in loader):")
    return "\n".join([*lines, ""])


def look(pid, folder):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, before = time.perf_counter(), used()
    subprocess.run([*common.PACELINE, "attach", "--json", "result.json", str(pid)], cwd=folder, capture_output=True)
    return json.loads((folder / "result.json").read_text()), time.perf_counter() - started, used() - before


def one_case(case, folder, rounds):
    (folder / "count").write_bytes(bytes(8))
    (folder / "site-packages").mkdir()
    (folder / "site-packages" / "counting.py").write_text(COUNT)
    script = folder / case.script.name
    script.write_text(
        "import sys; sys.path.append('site-packages'); import counting\n" + lengthened(case.script.read_text())
    )
    training = psutil.Popen([sys.executable, script.name], cwd=folder, stderr=subprocess.DEVNULL)

    def rate(action):
        before, started = np.fromfile(folder / "count", np.int64)[0], time.perf_counter()
        answer = action()
        return (np.fromfile(folder / "count", np.int64)[0] - before) / (time.perf_counter() - started), answer

    try:
        while not rate(lambda: time.sleep(2))[0]:
            if training.poll() is not None:
                sys.exit(f"{case.name} has ended")
        alone, looks = [rate(lambda: time.sleep(4))[0]], []
        for _ in range(rounds):
            looks.append(rate(lambda: look(training.pid, folder)))
            alone.append(rate(lambda: time.sleep(4))[0])
    finally:
        common.tell([*training.children(recursive=True), training], "kill")
        training.wait()
    losses = [np.log(alone[at] * alone[at + 1]) / 2 - np.log(one[0]) for at, one in enumerate(looks)]
    return [one[1] for one in looks], losses


def main():
    parser = common.parser(__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cases", type=Path, default=corpus.CASES / "reported")
    parser.add_argument("--rounds", type=int, default=3)
    options, marks, losses, seconds, cores = parser.parse_args(), [], [], [], []
    for case in corpus.load([options.cases], options.names):
        with tempfile.TemporaryDirectory() as folder:
            looks, lost = one_case(case, Path(folder), options.rounds)
            own = []
            for result, took, used in looks:
                where = next((one["where"] for one in result["findings"] if one["where"]), None)
                own.append("silent" if where is None else "right" if is_accepted(case, where) else "WRONG")
                seconds, cores = [*seconds, took], [*cores, used / took]
        marks, losses = [*marks, own], losses + lost
        print(f"{case.name:18}{' '.join(own):22}{np.mean(lost):+5.0%}  {looks[0][0]['verdict']}", flush=True)
    named, wrong = sum(set(one) == {"right"} for one in marks), sum("WRONG" in one for one in marks)
    print(f"{named} named in every look, {wrong} wrong in any; at most {max(seconds):.1f} s")
    print(f"It uses {np.mean(cores):.1%} of a core, and the training loses {common.percent(mean_interval(losses))}")
    sys.exit(any("WRONG" in one for one in marks))


if __name__ == "__main__":
    main()
