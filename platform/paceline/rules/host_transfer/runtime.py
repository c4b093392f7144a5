"""Copy to the GPU from a page-locked twin of each host tensor that is sent again unchanged, and do not wait."""

from typing import Any

from paceline.probe.events import OnGpu
from paceline.probe.operators import wrap_method
from paceline.rules.setting import Setting

_MOST_BYTES = 4 << 30  # page-locked memory cannot be swapped out


class KeepPinned(Setting):
    """Intercepts `.to()` and `.cuda()`, and keeps the twins up to a bound on memory."""

    name = "keep_pinned"
    code = "data = data.pin_memory() once, and data[rows].to(device, non_blocking=True)"
    only_measures = True  # a write through NumPy would go unseen
    needs = OnGpu, "it trained on no GPU"
    _bytes = 0

    def _can_pin(self, whole: Any) -> bool:
        if type(whole) is not self.torch.Tensor or whole.is_sparse or whole.requires_grad or whole.is_inference():
            return False
        return bool(whole.is_cpu and whole.is_contiguous())

    def _twin(self, tensor: Any) -> Any:
        """The same view of a page-locked copy. None the first time that a tensor is sent, and after it has changed."""
        whole = tensor if tensor._base is None else tensor._base
        if not self._can_pin(whole) or whole.dtype != tensor.dtype:
            return None
        version, pinned = self._known.get(whole, (None, None))
        if version != whole._version:
            pinned = None
        elif pinned is None and self._bytes + whole.nbytes <= _MOST_BYTES:
            pinned = whole.pin_memory()
            self._bytes += whole.nbytes
        self._known[whole] = whole._version, pinned
        if pinned is None:
            return None
        return pinned.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - whole.storage_offset())

    def apply(self, value: Any) -> None:
        self._known = self.torch.utils.weak.WeakIdKeyDictionary()

        def sending(original: Any) -> Any:
            def send(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                to_gpu = original.__name__ == "cuda" or any(
                    isinstance(argument, (str, self.torch.device)) and str(argument).startswith("cuda")
                    for argument in (*args, kwargs.get("device"))
                )
                twin = self._twin(tensor) if to_gpu and len(args) <= 1 else None
                if twin is None:
                    return original(tensor, *args, **kwargs)
                return original(twin, *args, **kwargs | {"non_blocking": True})

            return send

        for name in ("to", "cuda"):
            wrap_method(name, sending)
