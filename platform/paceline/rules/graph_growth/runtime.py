"""Cut the autograd graph between steps, as detaching every carried tensor would."""

from typing import Any

from paceline.rules.setting import Setting


class CutGraph(Setting):
    """Detaches each tensor of an earlier step as an operation takes it."""

    name = "cut_graph"
    code = "carried = carried.detach() at the end of each step"
    changes_arithmetic = only_measures = True

    _first_node = 0  # autograd numbers its nodes as it makes them; this is the first of the current step

    def apply(self, value: Any) -> None:
        self.probe.on_every_step(self._begin_step)

    def _begin_step(self) -> None:
        if not self._first_node:
            self._cutting_mode().__enter__()
        self._first_node = self.torch._C._autograd._get_sequence_nr()

    def _cut(self, value: Any) -> Any:
        """Detach the tensors that an earlier step has made."""
        if type(value) in (tuple, list):
            return type(value)(map(self._cut, value))
        if not isinstance(value, self.torch.Tensor) or value.grad_fn is None:
            return value
        return value.detach() if value.grad_fn._sequence_nr() < self._first_node else value

    def _cutting_mode(self) -> Any:
        torch, cut = self.torch, self._cut

        class Cutting(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
            """Cuts the arguments of each operation."""

            def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                name = getattr(function, "__name__", "")
                if name in ("backward", "__get__", "__set__"):
                    return function(*args, **(kwargs or {}))
                if name.endswith("_") and not name.endswith("__") and cut(args[0]) is not args[0]:
                    args[0].detach_()  # it is changed in place, so it must be the tensor itself
                return function(*cut(args), **(kwargs or {}))

        return Cutting()
