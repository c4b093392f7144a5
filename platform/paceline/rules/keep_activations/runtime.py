"""Turn gradient checkpointing off: keep the activations, which takes memory, and do not compute them again."""

import importlib
import sys
from types import ModuleType
from typing import Any

from paceline.rules.setting import Setting

_OWN_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


class KeepActivations(Setting):
    """Replaces `torch.utils.checkpoint.checkpoint` by a plain call."""

    name = "keep_activations"
    code = "gradient_checkpointing=False  # or call the block itself, not checkpoint(block, ...)"

    def apply(self, value: Any) -> None:
        def call(function: Any, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **{name: given for name, given in kwargs.items() if name not in _OWN_OPTIONS})

        original = importlib.import_module("torch.utils.checkpoint").checkpoint
        for module in list(sys.modules.values()):  # a framework may have imported it by name already
            if type(module) is ModuleType and vars(module).get("checkpoint") is original:
                vars(module)["checkpoint"] = call
