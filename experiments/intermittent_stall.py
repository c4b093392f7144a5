"""Why is a small net sometimes very slow?

The report: an MLP that denoises a sine curve, under WSL, stalled with no pattern, and seemed cured by
changing the learning rate or the depth. The rivals: a busy neighbour that comes and goes under a
pool of threads (imposed here), subnormal numbers, and the hyperparameters.

    ray submit cluster.yaml experiments/intermittent_stall.py            # about three minutes
    ray submit cluster.yaml experiments/intermittent_stall.py -- --full  # longer runs, more repeats
"""

import os
from functools import partial

import paceline


def train(steps: int, lr: float = 1e-3, depth: int = 2, flush: bool = False, one_thread: bool = False) -> None:
    import torch
    from torch import nn

    torch.set_flush_denormal(flush)
    if one_thread:
        torch.set_num_threads(1)
    x = torch.linspace(-6, 6, 600).unsqueeze(1)
    noisy = x.sin() + 0.1 * torch.randn_like(x)
    hidden = (layer for _ in range(depth - 1) for layer in (nn.Linear(64, 64), nn.ReLU()))
    net = nn.Sequential(nn.Linear(1, 64), nn.ReLU(), *hidden, nn.Linear(64, 1))
    optimizer = torch.optim.Adam(net.parameters(), lr=lr)
    for _ in range(steps):
        loss = nn.functional.mse_loss(net(x), noisy)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main(home, full):
    plain = partial(train, 20_000 if full else 1200)
    neighbour = paceline.Conditions(neighbours=max(1, os.cpu_count() // 2), neighbour_seconds=5 if full else 0.5)

    def crowded(**changes):
        return paceline.Workload(function=partial(plain, **changes), conditions=neighbour)

    rivals = paceline.compare(
        {
            "imposed: a neighbour": crowded(),
            "imposed, another learning rate": crowded(lr=1e-2),
            "imposed, one layer deeper": crowded(depth=3),
            "imposed, subnormals flushed": crowded(flush=True),
            "imposed, one thread": crowded(one_thread=True),
            "clean": plain,
        },
        repeats=40 if full else 10,
        budget=None if full else 150,
        name="sine MLP",
        home=home,
    )
    tuned = paceline.tune(crowded(), same_result=True, name="sine MLP", budget=None if full else 60, home=home)

    def share(arm, what):
        value, low, high = (getattr(arm, f"slow_{what}_{part}") for part in ("value", "low", "high"))
        return f"{value:.0%} of {what} (95%: {low:.0%}-{high:.0%})"

    answer = [
        "It trains on the CPU, as reported, so no GPU takes part. How much is slow, with a neighbour and without:",
        *(f"- {arm.name}: {share(arm, 'runs')}, {share(arm, 'steps')}." for arm in rivals.arms.itertuples()),
        "A change that leaves the slow runs in place is innocent, however well one lucky run goes after it.",
        f"What to change: {tuned.verdict}",
        "The neighbour was imposed. Under WSL, Windows itself can be one.",
    ]
    return "\n".join(answer), [rivals, tuned]


if __name__ == "__main__":
    paceline.experiment(main)
