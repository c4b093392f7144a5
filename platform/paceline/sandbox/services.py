"""Keep a trial's logging from the user's real projects, and its prompts and plots from waiting for anyone."""

import builtins
import functools
import itertools
import os
from pathlib import Path
from typing import Any

from paceline.core.patching import after_import

_ENVIRONMENT = {
    "MPLBACKEND": "Agg",
    "WANDB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "COMET_START_ONLINE": "false",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PYTHONBREAKPOINT": "0",
}
_MAX_PROMPTS = 10_000  # a loop that insists on a real answer would never end


def silence(scratch: str) -> None:
    """Turn off or divert experiment trackers, plot windows and `input()` in this process."""
    os.environ.update(_ENVIRONMENT)
    _divert_mlflow(Path(scratch, "mlruns").as_uri())
    after_import("wandb", _disable_wandb)
    after_import("matplotlib", _ignore_backend_choice)
    after_import("matplotlib.pyplot", _never_show_plots)
    _answer_prompts()


def _divert_mlflow(throwaway_uri: str) -> None:
    """Give MLflow a throwaway store in place of any other, wherever the script got the address."""
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):  # they name things in the real store
        os.environ.pop(name, None)

    def divert(registry: Any) -> None:
        original = registry.get_store

        @functools.wraps(original)
        def get_store(self: Any, store_uri: Any = None, *args: Any, **kwargs: Any) -> Any:
            return original(self, throwaway_uri)

        registry.get_store = get_store

    after_import("mlflow.tracking._tracking_service.registry", lambda module: divert(module.TrackingStoreRegistry))
    after_import("mlflow.tracking._model_registry.registry", lambda module: divert(module.ModelRegistryStoreRegistry))


def _disable_wandb(wandb: Any) -> None:
    original = wandb.init

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> Any:
        kwargs["mode"] = "disabled"
        return original(*args, **kwargs)

    wandb.init = init
    wandb.login = lambda *args, **kwargs: True


def _ignore_backend_choice(matplotlib: Any) -> None:
    matplotlib.use = lambda *args, **kwargs: None


def _never_show_plots(pyplot: Any) -> None:
    original = pyplot.switch_backend
    pyplot.switch_backend = lambda backend: original("agg")
    pyplot.show = pyplot.waitforbuttonpress = lambda *args, **kwargs: None
    pyplot.ginput = lambda *args, **kwargs: []


def _answer_prompts() -> None:
    prompt_numbers = itertools.count(1)

    def press_enter(prompt: object = "") -> str:
        print(prompt)
        if next(prompt_numbers) > _MAX_PROMPTS:
            raise EOFError("a trial run can only answer input() with Enter; make the answer an argument of the script")
        return ""

    builtins.input = press_enter
