"""Keep NumPy's threads from competing with torch's for the cores."""

from collections.abc import Iterable, Iterator

import libcst as cst

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, imports
from paceline.rewriting.project import Project, Site
from paceline.rules.fix import Fix
from paceline.rules.hypothesis import Hypothesis


class ThreadOversubscriptionFix(Fix):
    """Moves a matrix product into torch, so that NumPy's threads never wake; or limits those threads."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        site = project.site(hypothesis.where)
        if site is not None:
            yield from _multiply_in_torch(site)
        yield from super().for_hypothesis(hypothesis, project)

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        source = project.main_file()
        if source is None:
            return
        has_os = False
        for line in imports.leading_imports(source):
            if imports.is_standard(line.module):
                has_os = has_os or source.code(line.statement) == "import os"
                continue
            variable, count = source.quoted("OPENBLAS_NUM_THREADS"), source.quoted(str(value))
            code = f"os.environ[{variable}] = {count}  # before the libraries load\n"
            text_edits = source.insert_before(line.statement, code if has_os else f"import os\n\n{code}")
            yield Patch(f"limit NumPy's threads to {value}", text_edits, None, Tier.NUMERICS)
            return


def _multiply_in_torch(site: Site) -> Iterator[Patch]:
    """Rewrite `torch.from_numpy(a @ b)`."""
    source = site.source
    for call in site.calls(r"torch\.(from_numpy|as_tensor|tensor)"):
        product = call.args[0].value if len(call.args) == 1 else None
        if not isinstance(product, cst.BinaryOperation) or not isinstance(product.operator, cst.MatrixMultiply):
            continue
        torch, text_edits = imports.require(source, "torch")
        code = f"{torch}.from_numpy({source.code(product.left)}) @ {torch}.from_numpy({source.code(product.right)})"
        if not isinstance(source.parent(call), (cst.Assign, cst.Return, cst.Element, cst.Arg)):
            code = f"({code})"
        text_edits += source.replace(call, code)
        yield Patch("multiply in torch, not in NumPy", text_edits, site.where, Tier.NUMERICS)
