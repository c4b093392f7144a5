"""Too many threads, as `attach` sees them."""

from paceline.analysis.kinds import Kind
from paceline.analysis.names import USES_BLAS
from paceline.core.units import number
from paceline.core.values import Location
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.outside import OutsideCause, OutsideView


class ThreadOversubscriptionOutside(OutsideCause):
    """Suspects thread pools that outnumber the cores and queue for them."""

    fix = "Use fewer threads: torch.set_num_threads, OMP_NUM_THREADS or OPENBLAS_NUM_THREADS."
    stretches_lines = True

    def suspect(self, view: OutsideView) -> list[Hypothesis]:
        if not (view.lacks_cores and view.has_too_many_threads):
            return []
        summary = (
            f"{view.busy_threads} threads share {view.usable_cores or 0:g} cores: "
            f"it waits for {number(view.metric('run_queue_cores'))} cores on average."
        )
        where = _statement_using_blas(view)
        if where:
            summary += " This statement may compute in NumPy's own pool, beside torch's."
        return [Hypothesis(summary, self.fix, where)]


def _statement_using_blas(view: OutsideView) -> Location | None:
    """NumPy's pool goes on spinning after its work, just when torch's wants the same cores."""
    if view.shown is None:
        return None
    for row in view.shown.rows:
        if row.kind != Kind.MODEL and row.where and USES_BLAS.search(row.where.text):
            return row.where
    return None
