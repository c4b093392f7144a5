"""Read a number back from the GPU only now and then, and give the script the last one in between."""

from typing import Any

from paceline.core.patching import wrap
from paceline.probe import frames, hook_points
from paceline.probe.instruments.read_backs import ReadBacks
from paceline.rules.setting import Setting

_FRESH_EVERY_STEPS = 50
# Only a plain number can stand in for itself. What may steer the script, such as a truth value, is always read.
_SKIPPED_READS = ("item", "__float__")


class RareReads(Setting):
    """Throttles `.item()`, `float()` and `torch.cuda.synchronize()`."""

    name = "rare_reads"
    code = "add up tensors on the GPU, and call .item() every 50 steps"
    changes_arithmetic = only_measures = True
    _is_on = False

    def apply(self, value: Any) -> None:
        # By then the script has made its own tables of torch's methods, and has called torch.compile.
        self.probe.on_first_step(self.guarded(lambda: self.toggle(value)))

    def worth_toggling(self) -> bool:
        return self.probe.instrument(ReadBacks).seen_any and not self.probe.compiles

    def toggle(self, value: Any) -> None:
        """The wrappers are there only while it is on, and never beside torch.compile, which cannot trace them."""
        if value and not self._is_on and not self.probe.compiles:
            self._last_values: dict[frames.Place | None, float] = {}
            self._synchronize = self.torch.cuda.synchronize
            hook_points.CUDA_SYNCHRONIZE.around(self._rare_synchronize)
            self._wrap_reads()
            self._is_on = True
        elif not value and self._is_on:
            self.torch.cuda.synchronize = self._synchronize
            self._unwrap_reads()
            self._is_on = False

    def _wrap_reads(self) -> None:
        for name in _SKIPPED_READS:
            wrap(self.torch.Tensor, name)(self._rare_read)

    def _unwrap_reads(self) -> None:
        for name in _SKIPPED_READS:
            delattr(self.torch.Tensor, name)  # torch's own are those of its base class

    def _skips(self) -> bool:
        return self.probe.steps % _FRESH_EVERY_STEPS != 0 and not self.probe.busy

    def _rare_synchronize(self, original: Any) -> Any:
        def synchronize(*args: Any, **kwargs: Any) -> None:
            if not self._skips():
                original(*args, **kwargs)

        return synchronize

    def _rare_read(self, original: Any) -> Any:
        def read(tensor: Any) -> Any:
            if type(tensor) not in (self.torch.Tensor, self.torch.nn.Parameter):
                return self._read_of_subclass(original, tensor)
            if not (tensor.is_cuda and tensor.is_floating_point()):
                return original(tensor)
            site = frames.caller()
            if site not in self._last_values or not self._skips():
                self._last_values[site] = original(tensor)
            return self._last_values[site]

        return read

    def _read_of_subclass(self, original: Any, tensor: Any) -> Any:
        """Its `__torch_function__` is handed whichever method the class has at that moment."""
        self._unwrap_reads()
        try:
            return original(tensor)
        finally:
            self._wrap_reads()
