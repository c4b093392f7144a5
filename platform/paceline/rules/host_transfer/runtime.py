"""Copy to the GPU from a page-locked twin of each host tensor that is sent again unchanged, and do not wait."""

from typing import Any

from paceline.probe.events import OnGpu
from paceline.probe.operators import wrap_method
from paceline.rules.setting import Setting

_MOST_BYTES = 4 << 30  # page-locked memory cannot be swapped out


class KeepPinned(Setting):
    name = "keep_pinned"
    code = "data = data.pin_memory() once, and data[rows].to(device, non_blocking=True)"
    only_measures = True  # a write through NumPy would go unseen
    needs = OnGpu, "it trained on no GPU"
    _bytes = 0

    def _twin(self, tensor: Any) -> Any:
        whole = tensor if tensor._base is None else tensor._base
        plain = type(whole) is self.torch.Tensor and not (
            whole.is_sparse or whole.requires_grad or whole.is_inference()
        )
        if not (plain and whole.is_cpu and whole.is_contiguous() and whole.dtype == tensor.dtype):
            return None
        version, pinned = self._known.get(whole, (None, None))
        if version != whole._version:
            pinned = None
        elif pinned is None and self._bytes + whole.nbytes <= _MOST_BYTES:
            pinned, self._bytes = whole.pin_memory(), self._bytes + whole.nbytes
        self._known[whole] = whole._version, pinned
        offset = tensor.storage_offset() - whole.storage_offset()
        return None if pinned is None else pinned.as_strided(tensor.shape, tensor.stride(), offset)

    def apply(self, value: Any) -> None:
        self._known = self.torch.utils.weak.WeakIdKeyDictionary()

        def sending(original: Any) -> Any:
            def send(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                to_gpu = original.__name__ == "cuda" or any(
                    isinstance(one, (str, self.torch.device)) and str(one).startswith("cuda")
                    for one in (*args, kwargs.get("device"))
                )
                if not to_gpu or len(args) > 1 or (twin := self._twin(tensor)) is None:
                    return original(tensor, *args, **kwargs)
                return original(twin, *args, **kwargs | {"non_blocking": True})

            return send

        for name in ("to", "cuda"):
            wrap_method(name, sending)
