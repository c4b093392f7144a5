"""Convert in bulk: join arrays before they become a tensor, and read a data frame's columns as arrays."""

from collections.abc import Iterable, Sequence

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, imports
from paceline.rewriting.parsed import Node
from paceline.rewriting.project import Project, Site
from paceline.rules.fix import Fix
from paceline.rules.hypothesis import Hypothesis
from paceline.rules.slow_conversion.data_frames import read_frame_as_arrays
from paceline.rules.slow_conversion.detect import reads_a_frame

_MAKES_A_TENSOR = r"torch\.(tensor|as_tensor|\w*Tensor)"


class SlowConversionFix(Fix):
    """Wraps a list of arrays in `np.array`, or takes pandas out of `__getitem__`."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        yield from super().for_hypothesis(hypothesis, project)
        if hypothesis.hotspot is not None and reads_a_frame(hypothesis.hotspot.top):
            yield from read_frame_as_arrays(project, hypothesis.hotspot.top.path)

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        """Syntax does not say which of a statement's lists holds arrays, so try all of them, and then each alone."""
        site = project.site(where)
        if site is None:
            return
        lists = [call.args[0].value for call in site.calls(_MAKES_A_TENSOR) if call.args]
        if lists:
            yield _join_arrays(site, lists)
        if len(lists) > 1:
            for node in lists:
                yield _join_arrays(site, [node])


def _join_arrays(site: Site, lists: Sequence[Node]) -> Patch:
    numpy, text_edits = imports.require(site.source, "numpy")
    for node in lists:
        text_edits += site.source.wrap(node, f"{numpy}.array(", ")")
    return Patch("join the arrays first", text_edits, site.where)
