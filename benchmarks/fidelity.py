"""Can Paceline's figures be believed?

    python benchmarks/fidelity.py [distortion] [itself] [headroom] [grid] [rerun]

distortion  a script's step time by its own clock, in a study (forked and cold) against plain python
itself      what `compare` says of a script against itself, 20 times over
headroom    the predicted most that faster compute could gain, against a real change: one thread to two
grid        the winner of 20 trials against the best point of the full grid
rerun       what `tune` claims on the healthy cases, against `paceline run` with and without its settings
"""

import itertools
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

import common
import corpus
import paceline
from paceline.analysis.statistics import speedup
from paceline.core.values import Interval
from paceline.report.words import ratio
from paceline.study.engine.blocks import BlockRunner

TIMED = """
batch, target = torch.randn(512, 64), torch.randint(10, (512,))
for number in range(550):
    if number == 50:
        started = time.perf_counter()
    step(batch, target)
print((time.perf_counter() - started) / 500)
"""
# Healthy, and yet every setting applies to it.
LOADED = """
rows = torch.utils.data.TensorDataset(torch.randn(4096, 64), torch.randint(10, (4096,)))
for _ in range(6):
    for batch, target in torch.utils.data.DataLoader(rows, batch_size=32, shuffle=True):
        step(batch, target)
"""
# Something that torch reads while it loads, so that a fork would not be faithful.
COLD = 'import os\nos.environ["TORCH_SHOW_CPP_STACKTRACES"] = "0"\n'


def distortion(folder, studies=4, blocks=6):
    """A plain process takes a turn before each block, while Ray and the rest of the study are stopped.

    A virtual machine's speed drifts within seconds, so only turns that close make a fair comparison.
    """
    scripts = {"forked": folder / "forked.py", "cold": folder / "cold.py"}
    scripts["forked"].write_text(common.MLP + TIMED)
    scripts["cold"].write_text(COLD + common.MLP + TIMED)
    on_demand = common.MLP + "for _ in sys.stdin:" + textwrap.indent(TIMED, "    ")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    times = {"python": [], "forked": [], "cold": []}
    between_blocks = BlockRunner._between_blocks

    def turn():
        study = [one for one in psutil.Process().children(recursive=True) if one.pid != plain.pid]
        common.tell(study, "suspend")
        try:
            print(file=plain.stdin, flush=True)
            return float(plain.stdout.readline())
        finally:
            common.tell(study, "resume")

    def with_a_turn(runner):
        between_blocks(runner)
        times["python"].append(turn())

    for _ in range(studies):
        with subprocess.Popen([sys.executable, "-u", "-c", on_demand], **pipes) as plain:
            turn()
            with mock.patch.object(BlockRunner, "_between_blocks", with_a_turn):
                result = paceline.compare(scripts, repeats=blocks, home=folder, quiet=True)
        for name in scripts:
            runs = result.timeline.query("arm == @name")["run"].unique()
            times[name] += [float((result.folder / "runs" / run / "stdout.txt").read_text()) for run in runs]
    assert len({len(one) for one in times.values()}) == 1, "each block needs its own plain turn"
    for name in scripts:
        print(f"{name} in a study, against plain python: {ratio(speedup(times['python'], times[name]))} the speed")


def itself(folder):
    script = folder / "train.py"
    script.write_text(common.MLP + TIMED.replace("550", "150"))
    tries = (paceline.compare([script, script], budget=20, home=folder, quiet=True) for _ in range(20))
    print("a script against itself:", dict(Counter(result.arms["answer"][1] for result in tries)))


def train(width, samples=8192, steps=None, noise=0):
    import torch
    from torch import nn

    class Rows(torch.utils.data.Dataset):
        rows = torch.randn(1024, 256)

        def __len__(self):
            return samples

        def __getitem__(self, index):
            row = self.rows[index % 1024]
            for _ in range(noise):
                row = row + 0.1 * torch.randn(256)
            return row

    model = nn.Sequential(nn.Linear(256, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for rows in itertools.islice(torch.utils.data.DataLoader(Rows(), batch_size=64, shuffle=True), steps):
        # The target is noise, so every setting soon has the same loss and none is refused for it.
        loss = nn.functional.mse_loss(model(rows), torch.randn(len(rows), 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def headroom(folder):
    for width, steps in ((8, 300), (192, 150), (1024, 30)):
        workload = partial(train, width, samples=10**6, steps=steps)
        split = paceline.compare(
            workload, vary={"device": "all"}, settings={"threads": 1}, repeats=4, home=folder, quiet=True
        ).headroom
        step_ms = split["fixed_ms"] + split["input_ms"] + split["compute_ms"]
        arm = paceline.compare(workload, vary={"threads": [1, 2]}, repeats=12, home=folder, quiet=True).arms.iloc[1]
        print(
            f"width {width}: at most {split['most_gain']:.2f}x, and "
            f"{step_ms / (step_ms - split['compute_ms'] / 2):.2f}x for twice the compute; "
            f"two threads gave {arm.speedup_value:.2f}x ({arm.speedup_low:.2f}-{arm.speedup_high:.2f})",
            flush=True,
        )


def grid(folder, tunes=3):
    space = {
        "threads": [1, 2],
        "dtype": ["float32", "bfloat16"],
        "batch_size": [16, 64, 256, 512],
        "workers": [0, 1, 2],
    }
    workload, options = partial(train, 768, noise=2), {"home": folder, "quiet": True}
    arms = paceline.compare(workload, vary=space, repeats=2, **options).arms.sort_values("rate", ascending=False)
    points = list(arms["settings"][:4])
    own = {"threads": 2, "dtype": "float32", "batch_size": 64, "workers": 0}
    winners = [own | paceline.tune(workload, space=space, trials=20, **options).best for _ in range(tunes)]
    # The grid's best is partly luck, so its leaders and the winners are measured again, side by side.
    points += [point for point in winners if point not in points]
    vary = {name: list(dict.fromkeys(point[name] for point in points)) for name in space}
    again = paceline.compare(workload, vary=vary, repeats=8, **options).arms
    rates = {str(sorted(arm.settings.items())): arm.rate for arm in again.itertuples()}
    for winner in winners:
        share = rates[str(sorted(winner.items()))] / max(rates.values())
        print(f"20 trials chose {winner}: {share:.0%} of the best of {len(arms)} points", flush=True)


def rerun(folder, pairs=5):
    options = {"home": folder, "quiet": True}
    loaded = folder / "with_a_loader.py"
    loaded.write_text(common.MLP + LOADED)
    for script in [loaded, *(case.script for case in corpus.load() if not case.is_faulty)]:
        tuned = paceline.tune(script, **options)
        if not tuned.best:
            print(f"{script.name}: nothing recommended", flush=True)
            continue
        seconds = {None: [], tuned.settings_file: []}
        for pair in range(pairs):
            for settings in list(seconds)[:: 1 if pair % 2 else -1]:
                steps = paceline.run(script, settings=settings, **options).timeline[1:]
                seconds[settings].append(steps["step_ms"].sum() / steps["samples"].sum())
        said, again = ratio(Interval(**tuned.speedup)), ratio(speedup(*seconds.values()))
        print(f"{script.name}: {tuned.best} was said to give {said}; reruns gave {again}", flush=True)


def main():
    checks = {check.__name__: check for check in (distortion, itself, headroom, grid, rerun)}
    parser = common.parser(__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", type=checks.__getitem__)
    for check in parser.parse_args().checks or checks.values():
        with tempfile.TemporaryDirectory() as folder:
            check(Path(folder))


if __name__ == "__main__":
    main()
