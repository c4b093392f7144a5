"""Cut the autograd graph between steps, as detaching every carried tensor would."""

from typing import Any

from paceline.rules.setting import Setting


class CutGraph(Setting):
    name = "cut_graph"
    code = "carried = carried.detach() at the end of each step"
    changes_arithmetic = only_measures = True

    def apply(self, value: Any) -> None:
        torch, start = self.torch, 0

        def cut(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.detach() if value.grad_fn is not None and value.grad_fn._sequence_nr() < start else value
            return type(value)(map(cut, value)) if type(value) in (tuple, list) else value

        class Cutting(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
            def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                name = getattr(function, "__name__", "")
                if name in ("backward", "__get__", "__set__"):
                    return function(*args, **(kwargs or {}))
                if name.endswith("_") and not name.endswith("__") and cut(args[0]) is not args[0]:
                    args[0].detach_()  # it is changed in place, so it must be the tensor itself
                return function(*cut(args), **(kwargs or {}))

        def new_step() -> None:
            nonlocal start
            if not start:
                Cutting().__enter__()
            start = torch._C._autograd._get_sequence_nr()

        self.probe.every_step.append(new_step)
