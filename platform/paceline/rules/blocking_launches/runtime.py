"""Keep CUDA_LAUNCH_BLOCKING unset, whether the shell or the script sets it."""

import os
from collections.abc import Mapping
from typing import Any

from paceline.core.change import Value
from paceline.core.patching import wrap
from paceline.probe.events import OnGpu
from paceline.probe.instruments.gpu_flags import BLOCKING_VARIABLES
from paceline.rules.setting import Setting


class AsyncLaunches(Setting):
    """Sets the variables that make launches block to 0, and keeps them there."""

    name = "async_launches"
    code = "unset CUDA_LAUNCH_BLOCKING"
    needs = OnGpu, "it trained on no GPU"

    @classmethod
    def environment(cls, value: Value, given: Mapping[str, str]) -> Mapping[str, str]:
        return {name: "0" for name in BLOCKING_VARIABLES if name in given}

    def apply(self, value: Any) -> None:
        # CUDA reads it when it starts, which is after torch's import.
        os.environ.update(self.environment(value, os.environ))

        @wrap(type(os.environ), "__setitem__")
        def _(original: Any) -> Any:
            def set_variable(variables: Any, name: str, text: str) -> None:
                original(variables, name, "0" if name in BLOCKING_VARIABLES else text)

            return set_variable
