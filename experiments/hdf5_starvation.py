"""Why does the GPU sit at 0% while samples trickle out of an HDF5 file?

The report: 7x7 maps, one HDF5 dataset for each 10-minute timestamp. For each sample the Dataset slices
a pandas frame, opens the file anew for every timestamp, repairs negative cells with a quantile, and on
a gap silently tries another sample. The rivals: reopening, the disk, the quantile, the retries and the
number of workers.

    ray submit cluster.yaml experiments/hdf5_starvation.py            # about three minutes
    ray submit cluster.yaml experiments/hdf5_starvation.py -- --full  # 5,000 samples a run
"""

import os
import random
import sys
from functools import partial

import numpy as np
import pandas as pd

import paceline

try:
    import h5py
except ImportError:
    sys.exit("This experiment needs h5py. Run: pip install h5py")

MAPS, WINDOW = 3000, 12
GAP_SHARE = 0.02  # of the maps are missing, and as many again are broken


def timetable() -> pd.DataFrame:
    times = pd.date_range("2020-01-01", periods=MAPS, freq="10min")
    luck = np.random.default_rng(0).random(MAPS)
    columns = {"key": times.strftime("%Y%m%d%H%M"), "missing": luck < GAP_SHARE, "broken": luck > 1 - GAP_SHARE}
    return pd.DataFrame(columns, times)


def write_maps(path: str) -> None:
    values = np.random.default_rng(1).normal(2, 1, (MAPS, 7, 7)).astype("float32")
    with h5py.File(path, "w") as file:
        for row, grid in zip(timetable().itertuples(), values, strict=True):
            if not row.missing:
                file[row.key] = grid * np.nan if row.broken else grid


class Maps:
    def __init__(self, path: str, samples: int, reopen: bool, quantile: bool, retry: bool) -> None:
        self.path, self.reopen, self.quantile, self.table = path, reopen, quantile, timetable()
        gaps = (self.table["missing"] | self.table["broken"]).rolling(WINDOW).max().to_numpy()[WINDOW - 1 :]
        starts = range(len(gaps)) if retry else np.flatnonzero(gaps == 0).tolist()
        self.starts, self.handles = random.Random(0).choices(starts, k=samples), {}

    def __len__(self) -> int:
        return len(self.starts)

    def read(self, key: str) -> np.ndarray:
        if self.reopen:
            with h5py.File(self.path, "r") as file:
                return file[key][()]
        # A handle must not cross a fork, so each worker opens its own, on first use.
        if os.getpid() not in self.handles:
            self.handles[os.getpid()] = h5py.File(self.path, "r")
        return self.handles[os.getpid()][key][()]

    def __getitem__(self, index: int):
        start, grids = self.table.index[self.starts[index]], []
        for key in self.table.loc[start : start + pd.Timedelta(minutes=10 * (WINDOW - 1)), "key"]:
            try:
                grid = self.read(key)
            except KeyError:
                grid = np.full((7, 7), np.nan)
            if np.isnan(grid).any():
                return self[random.randrange(len(self))]
            grid[grid < 0] = np.quantile(grid, 0.1) if self.quantile else 0
            grids.append(grid / 5)
        return np.stack(grids[:-1]), grids[-1]


def train(path: str, samples: int, reopen=True, quantile=True, retry=True, loaders=0) -> None:
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = nn.Sequential(nn.Conv2d(WINDOW - 1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 3, padding=1)).to(device)
    optimizer = torch.optim.Adam(net.parameters())
    maps = Maps(path, samples, reopen, quantile, retry)
    for past, future in torch.utils.data.DataLoader(maps, batch_size=8, shuffle=True, num_workers=loaders):
        loss = nn.functional.mse_loss(net(past.to(device)).squeeze(1), future.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main(home, full):
    # By a relative path, so that on a cluster the file travels with the workload.
    path = os.path.relpath(os.path.join(home or ".paceline", "maps.h5"))
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    write_maps(path)
    reported = partial(train, path, 5000 if full else 320)
    removed = {"reopening": {"reopen": False}, "the quantile": {"quantile": False}, "the retries": {"retry": False}}
    rivals = paceline.compare(
        {
            "as reported": reported,
            **{f"without {name}": partial(reported, **change) for name, change in removed.items()},
            "with 2 workers": partial(reported, loaders=2),
            "imposed: a cold page cache": paceline.Workload(
                function=reported, conditions=paceline.Conditions(cold_files=path)
            ),
            "repaired, with 2 workers": partial(reported, reopen=False, quantile=False, retry=False, loaders=2),
        },
        repeats=6,
        budget=None if full else 130,
        name="HDF5 maps",
        home=home,
    )
    space = {"reopen": [True, False], "retry": [True, False], "workers": [0, 1, 2], "threads": [1, os.cpu_count()]}
    tuned = paceline.tune(reported, space=space, trials=10, name="HDF5 maps", budget=None if full else 80, home=home)

    first, *others, repaired = rivals.arms.itertuples()
    # The cold cache is added, where the others are taken away.
    others.sort(key=lambda arm: -(1 / arm.speedup_value if arm.name.startswith("imposed") else arm.speedup_value))
    device = rivals.settings["in_effect"]["device"]
    answer = [
        f"As reported, the training waits for data {first.phases['data']:.0%} of the time, on {device}"
        + (" (there is no GPU here)." if device == "cpu" else "."),
        "The rivals, costliest first:",
        *(f"- {arm.verdict}" for arm in others),
        f"With one handle for each worker, and gaps filtered out beforehand: {repaired.verdict}",
        f"What to change: {tuned.verdict}",
        "The cold cache costs what this machine's disk makes it cost; a hard disk would cost more.",
    ]
    return "\n".join(answer), [rivals, tuned]


if __name__ == "__main__":
    paceline.experiment(main)
