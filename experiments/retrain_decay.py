"""Does a small net get slower each time it is retrained in one process?

The report: a 5-16-12-4 classifier, retrained 600 times on 10,000 random rows, lost speed with every
retraining until the program was restarted. That was another framework, so plain PyTorch may well
stay flat. The clean arms show what it does here. The others have a leak imposed on purpose, to show
what such a fault looks like and that a restart resets it.

    ray submit cluster.yaml experiments/retrain_decay.py            # about a minute
    ray submit cluster.yaml experiments/retrain_decay.py -- --full  # the reported size: hours
"""

import argparse
import sys
from functools import partial

import paceline


def train(rounds: int, leak: bool) -> None:
    # Imported here, so that only the measured processes load torch.
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows = nn.functional.normalize(torch.randn(10_000, 5, device=device))
    labels = torch.randint(4, (10_000,), device=device)
    net = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 4))
    net.to(device)
    if leak:
        # A check that is switched on for each training and never off: it is global, so it piles up.
        nn.modules.module.register_module_forward_hook(check_finite)
    optimizer = torch.optim.Adam(net.parameters())
    for _ in range(rounds):
        loss = nn.functional.cross_entropy(net(rows), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def check_finite(module, inputs, output) -> None:
    if not output.isfinite().all():
        raise FloatingPointError(type(module).__name__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--home", help="where the study is kept (./.paceline)")
    parser.add_argument("--json", help="also write the result there")
    parser.add_argument("--full", action="store_true", help="600 retrainings of 4,000 rounds")
    options = parser.parse_args()
    times, rounds = (600, 4000) if options.full else (30, 20)

    result = paceline.retrain(
        {"clean": partial(train, rounds, leak=False), "imposed leak": partial(train, rounds, leak=True)},
        times=times,
        budget=None if options.full else 160,
        home=options.home,
    )
    if options.json:
        result.save_json(options.json)


if __name__ == "__main__":
    try:
        main()
    except paceline.PacelineError as error:
        print(f"paceline: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
