"""What one more trial of 100 steps costs beyond its training, logging to MLflow included.

    python benchmarks/trial_cost.py

Each tool runs a small and a large search, and the figure is the difference for each further trial.
"""

import contextlib
import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import common
import paceline
from paceline.cluster.connection import private_ray
from paceline.report.tracking.stores import OFFLINE


def train(lr=0.01):
    import torch

    model, rows = torch.nn.Linear(32, 1), torch.randn(256, 32)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    started = time.perf_counter()
    for _ in range(100):
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()
    return time.perf_counter() - started


def with_paceline(trials, folder):
    """Returns the number of runs, and their training time."""
    space = {"lr": {"low": 0.01, "high": 0.02}}
    result = paceline.tune(train, trials=trials, space=space, home=folder, quiet=True)
    steps = result.timeline
    return result.runs["planned"], steps.loc[steps["step"] > 0, "step_ms"].sum() / 1000


def with_ray_tune(trials, folder, reuse):
    with private_ray(), contextlib.redirect_stdout(io.StringIO()):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        logger = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="trials")
        search = {"search_alg": OptunaSearch(), "metric": "seconds", "mode": "min", "max_concurrent_trials": 1}
        results = tune.Tuner(
            lambda config: {"seconds": train(config["lr"])},
            param_space={"lr": tune.uniform(0.01, 0.02)},
            tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=reuse, **search),
            run_config=tune.RunConfig(storage_path=folder, callbacks=[logger], verbose=0),
        ).fit()
    return len(results), sum(one.metrics["seconds"] for one in results)


def cost(search, small, large):
    figures = []
    for trials in (small, large):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            started = time.perf_counter()
            runs, training = search(trials, folder)
            figures.append((runs, time.perf_counter() - started - training))
            os.chdir(Path(folder).parent)
    return (figures[1][1] - figures[0][1]) / (figures[1][0] - figures[0][0])


def main():
    common.parser(__doc__).parse_args()
    os.environ.update(OFFLINE)
    import optuna  # noqa: F401  so that no timed search pays for it

    ours = cost(with_paceline, 10, 150)
    print(f"paceline tune, fresh processes  {ours:.3f} s", flush=True)
    if common.installed("tensorboardX"):  # which ray[tune] brings
        import ray.tune.search.optuna  # noqa: F401

        for name, reuse, large in (("fresh processes", False, 10), ("reuse_actors", True, 40)):
            theirs = cost(partial(with_ray_tune, reuse=reuse), 2, large)
            print(f"Ray Tune, {name:22}{theirs:.3f} s, {theirs / ours:.1f} times Paceline's", flush=True)


if __name__ == "__main__":
    main()
