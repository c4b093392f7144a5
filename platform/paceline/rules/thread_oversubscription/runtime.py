"""The size of the BLAS pools that NumPy and SciPy bring. Torch's own pool stays as it is."""

from typing import Any

from paceline.core.patching import borrow
from paceline.rules.setting import Setting, whole_number


class BlasThreads(Setting):
    """Limits OpenBLAS's pools after the first step."""

    name = "blas_threads"
    code = "in the environment: OPENBLAS_NUM_THREADS={0}"

    @classmethod
    def parse(cls, text: str) -> int:
        return whole_number(text, 1, 4096)

    def apply(self, value: Any) -> None:
        def limit() -> None:
            pools = borrow("threadpoolctl", self.probe.spec.libraries).ThreadpoolController()
            pools.select(internal_api="openblas").limit(limits=value)

        self.probe.on_first_step(self.guarded(limit))  # by when the script has loaded them
