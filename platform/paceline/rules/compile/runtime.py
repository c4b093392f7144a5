"""Put each module that the script calls through torch.compile."""

from typing import Any

from paceline.core.change import Change, Value
from paceline.probe.operators import around_models
from paceline.rules.recompilation import runtime as eager
from paceline.rules.setting import ScriptFacts, Setting

GRAPHS = "reduce-overhead"
_MODES = (GRAPHS, "max-autotune", "max-autotune-no-cudagraphs")


class Compile(Setting):
    name = "compile"
    code = "model = torch.compile(model)"
    can_be_off = changes_arithmetic = True
    start_up_seconds = 300
    no_effect = "it needs an nn.Module with weights"
    _done = False

    @classmethod
    def parse(cls, text: str) -> Value:
        try:
            return mode if (mode := text.replace("_", "-")) in _MODES else text == "default" or super().parse(text)
        except ValueError:
            raise ValueError(f"true, false, {', '.join(_MODES[:-1])} or {_MODES[-1]}") from None

    @classmethod
    def choices(cls, look: ScriptFacts) -> list[Value]:
        return [False, True, GRAPHS] if look.on_gpu else []

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        return None if look.has_module or look.effect.get("compile") else cls.no_effect

    @classmethod
    def lacking(cls, value: Value, look: ScriptFacts) -> str | None:
        return "{} uses CUDA graphs, and needs a GPU" if value == GRAPHS and not look.on_gpu else None

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        return f'{cls.code[:-1]}, mode="{value}")' if value in _MODES else cls.code if value else eager.Eager.code

    def apply(self, value: Any) -> None:
        mode = {"mode": value} if isinstance(value, str) else {}

        def compiled(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
            left_to_us = self._done or not self.probe.compiles  # a script may compile by itself
            if left_to_us and module._compiled_call_impl is None and next(module.parameters(), None) is not None:
                # Module.compile() would leave torch's own classes, such as Sequential, as they are.
                module._compiled_call_impl = self.torch.compile(lambda *a, **k: module._call_impl(*a, **k), **mode)
                self._done = True
            return call(module, *args, **kwargs)

        around_models(compiled) if value else eager.Eager(self.probe).apply(True)

    def in_effect(self) -> Value | None:
        asked = self.probe.spec.change.get("compile", not self.probe.spec.change.get("eager"))
        return (asked if self._done else bool(asked)) if self.probe.compiles else None
