"""Why does a fit get 100 times slower from some point on, on one cloud VM only?

The report: a Gaussian plume fitted on the CPU with Adam was fine on a laptop, and fell off a cliff
on a VM. The rivals: cores taken away under spinning threads (imposed here), underflow in the
Gaussian's tails, and the growing list of errors.

    ray submit cluster.yaml experiments/sudden_cliff.py            # about two minutes
    ray submit cluster.yaml experiments/sudden_cliff.py -- --full  # a later cliff, more repeats
"""

from functools import partial

import paceline

PATIENCE_STEPS = 5000  # without a better loss, after which the fit stops


def fit(steps: int, clamp_tails: bool = False, keep_errors: bool = True) -> None:
    import torch

    torch.manual_seed(0)
    sensors, sources = torch.rand(2000, 1, 2) * 1000, torch.rand(40, 2) * 1000

    def concentration(strengths, background):
        downwind, crosswind = (sensors - sources).unbind(-1)
        spread = 20 + 0.25 * downwind.clamp(min=0)
        exponent = -0.5 * (crosswind / spread) ** 2
        plumes = strengths * torch.exp(exponent.clamp(min=-60) if clamp_tails else exponent) / spread
        return plumes.masked_fill((downwind <= 0) | plumes.isnan(), 0).sum(1) + background

    measured = concentration(torch.rand(40) * 50, 0.5) + 0.01 * torch.randn(2000)
    strengths, background = torch.ones(40, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.Adam([strengths, background], lr=0.02)
    errors, best, since_best = [], float("inf"), 0
    for _ in range(steps):
        loss = (concentration(strengths, background) - measured).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        strengths.data.clamp_(min=0)
        if keep_errors:
            errors.append(loss.item())
        best, since_best = (loss.item(), 0) if loss < best else (best, since_best + 1)
        if since_best > PATIENCE_STEPS:
            break


def main(home, full):
    onset, after = (5000, 300) if full else (250, 25)
    plain = partial(fit, onset + after)

    def shrinking(**changes):
        conditions = paceline.Conditions(cores=1, from_step=onset)
        return paceline.Workload(function=partial(plain, **changes), conditions=conditions)

    rivals = paceline.compare(
        {
            "imposed: one core left": shrinking(),
            "imposed, tails clamped": shrinking(clamp_tails=True),
            "imposed, no list of errors": shrinking(keep_errors=False),
            "clean": plain,
        },
        repeats=10 if full else 4,
        name="plume fit",
        home=home,
    )
    tuned = paceline.tune(shrinking(), trials=6, name="plume fit", budget=None if full else 110, home=home)

    def shape(arm):
        return arm.shape + (f" of {arm.slowdown:.0f}x" if arm.shape == "cliff" else "")

    answer = [
        f"It is a CPU fit, so no GPU takes part. With all cores but one taken away at step {onset:,}, and without:",
        *(f"- {arm.name}: {shape(arm)}." for arm in rivals.arms.itertuples()),
        "A rival whose removal leaves the cliff in place is not its cause.",
        f"What to change: {tuned.verdict}",
        *(f"- {arm.name}: {shape(arm)}." for arm in tuned.arms.itertuples()),
        "The loss of cores was imposed. On the VM, `paceline run` shows whether it happens there.",
    ]
    return "\n".join(answer), [rivals, tuned]


if __name__ == "__main__":
    paceline.experiment(main)
