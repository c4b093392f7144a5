"""Clamp the arguments of exp and softmax to where the result does not underflow."""

from typing import Any

from paceline.probe.instruments.tiny_numbers import SOFTMAXES, TinyShares
from paceline.probe.operators import wrap_method, wrap_operator
from paceline.rules.setting import Setting

EXP_FLOOR = -60.0  # its exp, 1e-26, is as good as zero, and far above the subnormal numbers


class GuardExp(Setting):
    """Intercepts those operators and methods, for float32 tensors on the CPU."""

    name = "guard_exp"
    code = f"torch.exp(x.clamp(min={EXP_FLOOR:.0f}))"
    changes_arithmetic = True
    needs = TinyShares, "no number underflows"

    def apply(self, value: Any) -> None:
        torch = self.torch

        def applies(tensor: Any) -> bool:
            return isinstance(tensor, torch.Tensor) and tensor.dtype == torch.float32 and tensor.is_cpu

        def exp(original: Any) -> Any:
            return lambda input, **kwargs: original(input.clamp(min=EXP_FLOOR) if applies(input) else input, **kwargs)

        def exp_in_place(original: Any) -> Any:
            return lambda input: original(input.clamp_(min=EXP_FLOOR) if applies(input) else input)

        def softmax(original: Any) -> Any:
            def call(input: Any, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
                if applies(input) and dim is not None:
                    input = input.clamp(min=input.detach().amax(dim, keepdim=True) + EXP_FLOOR)
                return original(input, dim, *args, **kwargs)

            return call

        factories = {"exp": exp, "exp_": exp_in_place} | dict.fromkeys(SOFTMAXES, softmax)
        for name, make in factories.items():
            wrap_operator(name, make)
            wrap_method(name, make)
