"""Does `paceline attach` name the guilty line of a running script, how soon, and at what cost to it?"""

import functools
import re
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import psutil

import common
import corpus
from diagnoses import is_accepted
from harness import Benchmark, count_of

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


ALONE_SECONDS = 4  # before `attach`, and again after it
TRAINING_LOOP = re.compile(r"\s*for (step|epoch) in range|\s*for .* in loader:")


def made_endless(source):
    """The outermost loop around the backward pass goes on for ever; a loader's, by more epochs."""
    lines = source.splitlines()
    backward = next(number for number, line in enumerate(lines) if ".backward(" in line)
    loops = [number for number, line in enumerate(lines) if TRAINING_LOOP.match(line)]
    outermost = next((number for number in loops if number < backward), loops[-1])
    endless = re.sub(r"range\(.*\):", "range(10**9):", lines[outermost])
    lines[outermost] = endless.replace(" in loader:", " in (batch for _ in range(10**9) for batch in loader):")
    return "\n".join([*lines, ""])


def start_training(case, folder):
    (folder / "count").write_bytes(bytes(8))
    (folder / "site-packages").mkdir()
    (folder / "site-packages" / "counting.py").write_text(COUNT)
    prelude = "import sys; sys.path.append('site-packages'); import counting\n"
    (folder / case.script.name).write_text(prelude + made_endless(case.script.read_text()))
    return psutil.Popen([sys.executable, case.script.name], cwd=folder, stderr=DEVNULL)


def rate_during(action, folder):
    """The training's updates a second while `action` runs, and what that returns."""
    before, started = np.fromfile(folder / "count", np.int64)[0], time.perf_counter()
    answer = action()
    return (np.fromfile(folder / "count", np.int64)[0] - before) / (time.perf_counter() - started), answer


def measure(case):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        training = start_training(case, folder)
        try:
            while not rate_during(lambda: time.sleep(1), folder)[0]:
                if training.poll() is not None:
                    sys.exit(f"{case.name} has ended")
            rate_before, _ = rate_during(lambda: time.sleep(ALONE_SECONDS), folder)
            attach = functools.partial(common.ask_paceline, "attach", str(training.pid), folder=folder)
            rate, (result, seconds) = rate_during(attach, folder)
            rate_after, _ = rate_during(lambda: time.sleep(ALONE_SECONDS), folder)
        finally:
            common.tell([*training.children(recursive=True), training], "kill")
            training.wait()
        where = next((finding["where"] for finding in result["findings"] if finding["where"]), None)
        named = is_accepted(case, where)
    loss = np.log(rate_before * rate_after) / 2 - np.log(rate)
    wrong = where is not None and not named
    return {"faulty": case.is_faulty, "named": named, "wrong": wrong, "seconds": seconds, "loss": loss}


def table(results):
    cases = results.values()
    return [
        ["", "Result"],
        ["Faulty scripts whose line is named", count_of(case["named"] for case in cases if case["faulty"])],
        ["Scripts with a wrong line named", count_of(case["wrong"] for case in cases)],
        ["Longest wait for the answer", f"{max(case['seconds'] for case in cases):.1f} s"],
        ["What the training loses meanwhile", common.mean_percent([case["loss"] for case in cases])],
    ]


PIECES = {case.name: functools.partial(measure, case) for case in corpus.load([corpus.CASES / "reported"])}
BENCHMARK = Benchmark("attach", PIECES, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
