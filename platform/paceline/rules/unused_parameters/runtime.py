"""Stop DistributedDataParallel from searching for unused parameters in each step."""

from typing import Any

from paceline.probe import hook_points
from paceline.probe.instruments.collectives import Replicated
from paceline.rules.setting import Setting


class AllParametersUsed(Setting):
    """Drops the script's `find_unused_parameters` argument."""

    name = "all_parameters_used"
    code = "DistributedDataParallel(..., find_unused_parameters=False)"
    needs = Replicated, "it has no DistributedDataParallel"

    def apply(self, value: Any) -> None:
        @hook_points.DDP_INIT.around
        def without_the_search(original: Any) -> Any:
            def init(ddp: Any, *args: Any, **kwargs: Any) -> None:
                kwargs.pop("find_unused_parameters", None)
                original(ddp, *args, **kwargs)

            return init
