"""Have DistributedDataParallel take every parameter to be used in every step."""

from typing import Any

from paceline.core.patching import wrap
from paceline.probe.instruments.collectives import Replicated
from paceline.rules.setting import Setting


class AllParametersUsed(Setting):
    name = "all_parameters_used"
    code = "DistributedDataParallel(..., find_unused_parameters=False)"
    needs = Replicated, "it has no DistributedDataParallel"

    def apply(self, value: Any) -> None:
        @wrap(self.torch.nn.parallel.DistributedDataParallel, "__init__")
        def _(original: Any) -> Any:
            def init(replica: Any, *args: Any, **kwargs: Any) -> None:
                original(replica, *args, **{key: one for key, one in kwargs.items() if key != "find_unused_parameters"})

            return init
