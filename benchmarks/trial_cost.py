"""What one more trial of 100 steps costs beyond its training, logging to MLflow included."""

import contextlib
import importlib
import io
import os
import tempfile
import time
from functools import partial

import common
import paceline
from harness import Benchmark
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
    """Return the number of runs, and their training time."""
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
    return len(results), sum(trial.metrics["seconds"] for trial in results)


def runs_and_overhead(search, trials):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        started = time.perf_counter()
        runs, training_seconds = search(trials, folder)
        return runs, time.perf_counter() - started - training_seconds


def cost_of_a_further_trial(search, few_trials, many_trials):
    few_runs, few_seconds = runs_and_overhead(search, few_trials)
    many_runs, many_seconds = runs_and_overhead(search, many_trials)
    return (many_seconds - few_seconds) / (many_runs - few_runs)


def measure():
    common.require_peer("tensorboardX")  # which ray[tune] brings
    os.environ.update(OFFLINE)
    importlib.import_module("optuna")  # so that no timed search pays for an import
    ours = cost_of_a_further_trial(with_paceline, 10, 150)
    for module in ("ray.tune.search.optuna", "mlflow"):
        importlib.import_module(module)
    return {
        "Paceline, fresh processes": ours,
        "Ray Tune, fresh processes": cost_of_a_further_trial(partial(with_ray_tune, reuse=False), 2, 8),
        "Ray Tune, `reuse_actors`": cost_of_a_further_trial(partial(with_ray_tune, reuse=True), 2, 100),
    }


def table(results):
    costs = results["all"]
    ours = costs["Paceline, fresh processes"]
    rows = [[name, f"{seconds:.3f} s", f"{seconds / ours:.1f}x"] for name, seconds in costs.items()]
    return [["", "A further trial", "Against Paceline"], *rows]


BENCHMARK = Benchmark("trial_cost", {"all": measure}, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
