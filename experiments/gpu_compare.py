"""Why is an RTX 3090 no faster than a GTX 1660 Super?

The report: two stacked 10-layer LSTMs of width 16, on windows of 10 rows in batches of 64, trained
equally fast on both cards. The rivals: the fixed cost of launching small operations, a loader that
fetches row by row, reading the loss back in each step, and retain_graph=True.

    ray submit cluster.yaml experiments/gpu_compare.py            # about three minutes
    ray submit cluster.yaml experiments/gpu_compare.py -- --full  # longer runs, wider models
"""

import itertools
from functools import partial

import paceline

NOTABLE_GAIN = 1.25
LIMITS = {"overhead": "launches", "input": "its input", "compute": "compute"}


def train(steps: int, width=16, batch=64, read_back=True, retain=True, by_row=True) -> None:
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first = nn.LSTM(16, width, num_layers=10, dropout=0.1, batch_first=True)
            self.second = nn.LSTM(width, width, num_layers=10, dropout=0.1, batch_first=True)
            self.head = nn.Linear(width, 3)

        def forward(self, windows):
            return self.head(self.second(self.first(windows)[0])[0][:, -1]).relu()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    trajectories = torch.randn(8, 3000, 16, device=device).cumsum(1) / 50
    windows = trajectories.unfold(1, 10, 1).transpose(2, 3).flatten(0, 1)
    targets = windows[:, -1, :3].abs()
    loader = DataLoader(TensorDataset(windows, targets), batch_size=batch, shuffle=True, drop_last=True)
    net = Net().to(device)
    optimizer = torch.optim.Adam(net.parameters(), lr=5e-3)

    def batches():
        while True:
            if by_row:
                yield from loader
            else:
                for rows in torch.randperm(len(windows)).to(device).split(batch)[:-1]:
                    yield windows[rows], targets[rows]

    kept = []
    for rows, target in itertools.islice(batches(), steps):
        loss = nn.functional.mse_loss(net(rows), target)
        optimizer.zero_grad()
        loss.backward(retain_graph=retain)
        optimizer.step()
        kept.append((loss.detach().clone(), loss.item() if read_back else None))


def compare_cards(cards, home, full):
    """With two or more kinds of GPU: what the fastest gains over the slowest, as reported and with much more work."""
    options = {"repeats": 6, "home": home}
    large = paceline.compare(
        partial(train, steps=100 if full else 14, width=256, batch=1024, retain=False, by_row=False),
        vary={"device": cards},
        name="LSTM, large batch",
        **options,
    )
    by_rate = large.arms.sort_values("step_ms", ascending=False)
    slowest, fastest = (name.removeprefix("device=") for name in by_rate["name"].iloc[[0, -1]])
    small = paceline.compare(
        partial(train, steps=300 if full else 30), vary={"device": [slowest, fastest]}, name="LSTM", **options
    )
    lines = []
    for what, arms in (("As reported, the LSTM", small.arms), ("A batch of 1,024 at width 256", by_rate)):
        slow, fast = arms.iloc[0], arms.iloc[-1]
        gains = "gains" if slow.step_ms / fast.step_ms >= NOTABLE_GAIN else "gains little"
        bound = f"is bound by {LIMITS[slow.bound]}, and " if slow.bound in LIMITS else ""
        lines.append(
            f"{what} {bound}{gains} from the faster card: a step takes {slow.step_ms:.3g} ms on {slowest} "
            f"and {fast.step_ms:.3g} ms on {fastest}."
        )
    return lines, [small, large]


def main(home, full):
    reported = partial(train, steps=1000 if full else 50)
    sizes = paceline.compare(
        partial(train, steps=300 if full else 14),
        vary={"device": "all", "width": [16, 256 if full else 48], "batch_size": [64, 4, 16, 512]},
        repeats=3,
        name="LSTM",
        home=home,
    )
    rivals = paceline.compare(
        {
            "as reported": reported,
            "fetched a batch at a time": partial(reported, by_row=False),
            "no read-back": partial(reported, read_back=False),
            "no retained graph": partial(reported, retain=False),
        },
        budget=None if full else 60,
        name="LSTM",
        home=home,
    )
    tuned = paceline.tune(reported, trials=10, name="LSTM", budget=None if full else 70, home=home)

    devices = sorted({name.partition(",")[0].removeprefix("device=") for name in sizes.arms["name"]})
    cards = [device for device in devices if device != "cpu"]
    on_cards, card_results = compare_cards(cards, home, full) if len(cards) > 1 else ([], [])
    answer = [
        f"Measured on: {', '.join(devices)}." + ("" if cards else " There is no GPU here, and none is simulated."),
        *on_cards,
        f"Would a faster device help? {sizes.verdict}",
        "The other rivals:",
        *(f"- {verdict}" for verdict in rivals.arms["verdict"][1:]),
        f"What to change: {tuned.verdict}",
        "A faster card shortens only the compute; the overhead and the input are the host's.",
    ]
    return "\n".join(answer), [sizes, *card_results, rivals, tuned]


if __name__ == "__main__":
    paceline.experiment(main)
