"""Have DistributedDataParallel take every parameter to be used in every step."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from paceline import rewriting
from paceline.core.change import Value
from paceline.core.patching import wrap
from paceline.core.values import Where
from paceline.probe.instruments.collectives import Replicated
from paceline.rewriting import Patch, Tier
from paceline.settings import Setting


class AllParametersUsed(Setting):
    code = "DistributedDataParallel(..., find_unused_parameters=False)"
    needs = Replicated, "it has no DistributedDataParallel"

    @classmethod
    def patches(cls, value: Value, project: "rewriting.Project", where: Where | None) -> Iterable[Patch]:
        differs = "a later step that leaves a parameter unused would fail"
        ways = rewriting.arguments.change_everywhere(project, "find_unused_parameters", "True", "False", Tier.BEHAVIOUR)
        return [replace(one, differs=differs, visible=True) for one in ways]

    def apply(self, value: Any) -> None:
        @wrap(self.torch.nn.parallel.DistributedDataParallel, "__init__")
        def _(original: Any) -> Any:
            def init(replica: Any, *args: Any, **kwargs: Any) -> None:
                original(replica, *args, **{key: one for key, one in kwargs.items() if key != "find_unused_parameters"})

            return init
