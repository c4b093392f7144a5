"""Convert in bulk: join arrays before they become a tensor, and read a frame's columns as arrays."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow, imports
from paceline.rewriting.project import Project
from paceline.rewriting.source import Node, SourceFile, TextEdits

_MAKES_A_TENSOR = r"torch\.(tensor|as_tensor|\w*Tensor)"
_TO_ARRAY = ("values", "to_numpy", "astype")


def join_arrays(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        numpy, text_edits = imports.imported(site.source, "numpy")
        lists = [call.args[0].value for call in site.calls(_MAKES_A_TENSOR) if call.args]
        for chosen in [lists, *([one] for one in lists if len(lists) > 1)] if lists else ():
            wraps = tuple(one for node in chosen for one in site.source.wrap(node, f"{numpy}.array(", ")"))
            yield Patch("join the arrays first", text_edits + wraps, site.where)


def multiply_in_torch(project: Project, where: Location | None) -> Iterator[Patch]:
    """So that NumPy's threads never wake."""
    for site in project.at(where):
        source = site.source
        for call in site.calls(r"torch\.(from_numpy|as_tensor|tensor)"):
            product = call.args[0].value if len(call.args) == 1 else None
            if isinstance(product, cst.BinaryOperation) and isinstance(product.operator, cst.MatrixMultiply):
                torch, text_edits = imports.imported(source, "torch")
                sides = (f"{torch}.from_numpy({source.code(side)})" for side in (product.left, product.right))
                bare = isinstance(source.parent(call), (cst.Assign, cst.Return, cst.Element, cst.Arg))
                text = ("{} @ {}" if bare else "({} @ {})").format(*sides)
                yield Patch(
                    "multiply in torch, not in NumPy",
                    text_edits + source.replace(call, text),
                    site.where,
                    Tier.NUMERICS,
                )


def _indices(source: SourceFile, node: Node) -> list[str]:
    return [source.code(one.slice) for one in node.slice] if isinstance(node, cst.Subscript) else []


def _cells(source: SourceFile, lookup: cst.Subscript, index: str) -> tuple[str, str | None, Node] | None:
    """For `frame.iloc[index]`, `frame.loc[index, columns]` and `frame[column][index]`.

    Gives the frame, the code for the same columns of all its rows if any are chosen yet, and the lookup.
    """
    (first, *columns), base = _indices(source, lookup), lookup.value
    by = base.attr.value if isinstance(base, cst.Attribute) else ""
    if first != index:
        return None
    if isinstance(base, cst.Attribute) and by in ("iloc", "loc", "iat", "at"):
        frame = source.code(base.value)
        if not columns:
            return frame, frame if isinstance(base.value, cst.Subscript) else None, lookup
        return frame, f"{frame}.iloc[:, {columns[0]}]" if by[0] == "i" else f"{frame}[{columns[0]}]", lookup
    return (source.code(base), source.code(base), lookup) if isinstance(base, cst.Subscript) else None


def _columns_of_row(source: SourceFile, frame: str, row: Node) -> tuple[str, Node] | None:
    use = source.parent(row)
    if isinstance(use, cst.Subscript) and use.value is row:
        key = _indices(source, use)[0]
        return f"{frame}.iloc[:, {key}]" if re.fullmatch(r"[-\d: ]+", key) else f"{frame}[{key}]", use
    if not isinstance(use, cst.Attribute):
        return None
    if use.attr.value == "iloc":
        return f"{frame}.iloc[:, {_indices(source, source.parent(use))[0]}]", source.parent(use)
    if use.attr.value == "drop" and len(getattr(source.parent(use), "args", ())) == 1:
        return f"{frame}.drop(columns={source.code(source.parent(use).args[0].value)})", source.parent(use)
    return (frame, row) if use.attr.value in _TO_ARRAY else (f"{frame}[{source.quoted(use.attr.value)}]", use)


def _as_array(source: SourceFile, columns: str, use: Node) -> tuple[str, Node, bool]:
    """With the conversions that follow the use, which are then done once too; and whether there were any."""
    last = use
    while isinstance(step := source.parent(last), cst.Attribute) and step.attr.value in _TO_ARRAY:
        last = step if step.attr.value == "values" else source.parent(step)
    tail = source.code(last)[len(source.code(use)) :]
    return columns + tail + ".to_numpy()" * (not re.search("values|to_numpy", tail)), last, bool(tail)


def _read_as_arrays(source: SourceFile, getter: cst.FunctionDef, setup: cst.FunctionDef) -> TextEdits:
    index = getter.params.params[-1].name.value
    own = {index, *flow.assigned(source, getter)}
    uses: list[tuple[str, Node] | None] = []
    text_edits: TextEdits = ()
    for found in (_cells(source, one, index) for one in source.within(getter, cst.Subscript)):
        if found is None or not found[0].startswith("self."):
            continue
        frame, columns, lookup = found
        line = source.parent(lookup)
        if columns is not None:
            uses.append((columns, lookup))
        elif isinstance(line, cst.Assign) and isinstance(row := line.targets[0].target, cst.Name):
            rows = [node for name, node in flow.mentions(source, getter) if name == row.value and node is not row]
            uses += [_columns_of_row(source, frame, one) for one in rows]
            text_edits += source.remove(source.statement_of(line))
        else:
            uses.append(_columns_of_row(source, frame, lookup))
    arrays: dict[str, str] = {}
    for use in uses:
        if use is None or own & set(re.findall(r"(?<![\w.\"'])\w+", use[0])):
            return ()
        array, last, is_vector = _as_array(source, *use)
        word = re.search(r"\[[\"'](\w+)[\"']\]", use[0])
        stem = f"{word[1].lower()}_column" if word and word[1].isidentifier() else "array"
        stem += f"_{len(arrays) + 1}" * any(one.startswith(f"self.{stem}") for one in arrays.values())
        name = arrays.setdefault(array, f"self.{source.fresh(stem)}")
        # A row of the array is no copy, so whatever wrote to it would change the data for good.
        text_edits += source.replace(last, f"{name}[{index}]" + ".copy()" * is_vector)
    lines = "\n".join(f"{name} = {array}" for array, name in arrays.items())
    return text_edits + source.after(setup.body.body[-1], lines) if arrays else ()


def frame_as_array(project: Project, path: tuple[Location, ...]) -> Iterator[Patch]:
    for site in project.at(*(one for one in path if one.function == "__getitem__")):
        source, getter = site.source, site.source.function(site.statement)
        methods = [one for one in source.siblings(getter) if isinstance(one, cst.FunctionDef)] if getter else []
        setups = [one for one in methods if one.name.value == "__init__" and isinstance(one.body, cst.IndentedBlock)]
        later = {name for one in methods if one not in setups for name in flow.assigned(source, one.body)}
        if getter is None or not setups or any(name.startswith("self.") for name in later):
            continue
        if text_edits := _read_as_arrays(source, getter, setups[0]):
            yield Patch("read the frame's columns as arrays, made once", text_edits, site.where)
