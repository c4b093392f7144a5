"""Put each module that the script calls through torch.compile."""

from typing import Any

from paceline.core.change import Change, Value
from paceline.probe.operators import around_models
from paceline.rules.recompilation.runtime import Eager
from paceline.rules.setting import Setting, TuningFacts

GRAPHS = "reduce-overhead"
_MODES = (GRAPHS, "max-autotune", "max-autotune-no-cudagraphs")


class Compile(Setting):
    """Compiles each top-level module at its first call. False turns the script's own torch.compile off."""

    name = "compile"
    code = "model = torch.compile(model)"
    can_be_off = changes_arithmetic = True
    start_up_seconds = 300
    no_effect = "it needs an nn.Module with weights"
    _has_compiled = False

    @classmethod
    def parse(cls, text: str) -> Value:
        mode = text.replace("_", "-")
        if mode in _MODES:
            return mode
        if text == "default":
            return True
        try:
            return super().parse(text)
        except ValueError:
            raise ValueError(f"true, false, {', '.join(_MODES[:-1])} or {_MODES[-1]}") from None

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[Value]:
        return [False, True, GRAPHS] if facts.on_gpu else []

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        return None if facts.has_module or facts.effect.get("compile") else cls.no_effect

    @classmethod
    def lacking(cls, value: Value, facts: TuningFacts) -> str | None:
        return "{} uses CUDA graphs, and needs a GPU" if value == GRAPHS and not facts.on_gpu else None

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        if value in _MODES:
            return f'model = torch.compile(model, mode="{value}")'
        return cls.code if value else Eager.code

    def apply(self, value: Any) -> None:
        if not value:
            Eager(self.probe).apply(True)
            return
        options = {"mode": value} if isinstance(value, str) else {}

        def compile_and_call(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            left_to_us = self._has_compiled or not self.probe.compiles  # a script may compile by itself
            if left_to_us and module._compiled_call_impl is None and next(module.parameters(), None) is not None:
                # Module.compile() would leave torch's own classes, such as Sequential, as they are.
                module._compiled_call_impl = self.torch.compile(lambda *a, **k: module._call_impl(*a, **k), **options)
                self._has_compiled = True
            return call(module, *args, **kwargs)

        around_models(compile_and_call)

    def in_effect(self) -> Value | None:
        if not self.probe.compiles:
            return None
        change = self.probe.spec.change
        asked = change.get("compile", not change.get("eager"))
        return asked if self._has_compiled else bool(asked)  # the mode of the script's own call is not known
