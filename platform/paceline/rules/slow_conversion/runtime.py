"""Join a list of arrays in NumPy before torch sees it, which would otherwise copy it number by number."""

import sys
from typing import Any

from paceline.probe.instruments.conversions import FromList
from paceline.probe.operators import wrap_operator
from paceline.rules.setting import Setting


class BulkTensors(Setting):
    """Intercepts `torch.tensor` and `torch.as_tensor`."""

    name = "bulk_tensors"
    code = "torch.tensor(np.array(rows))  # in place of torch.tensor(rows)"
    needs = FromList, "no tensor is made from a long list"

    def apply(self, value: Any) -> None:
        def joining(original: Any) -> Any:
            def make(*args: Any, **kwargs: Any) -> Any:
                numpy = sys.modules.get("numpy")
                rows = args[0] if args else None
                if numpy and type(rows) in (list, tuple) and rows and all(type(row) is numpy.ndarray for row in rows):
                    args = numpy.array(rows), *args[1:]
                return original(*args, **kwargs)

            return make

        for name in ("tensor", "as_tensor"):
            wrap_operator(name, joining)
