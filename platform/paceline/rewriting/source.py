"""One of the user's files, parsed: find its nodes, and splice text in so that every other byte stays."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import libcst as cst
from libcst import metadata

from paceline.core.change import TextEdit
from paceline.core.redaction import redact_source
from paceline.core.values import Location

N = TypeVar("N", bound=cst.CSTNode)
Node = cst.CSTNode
TextEdits = tuple[TextEdit, ...]
LOOPS = (cst.For, cst.While)
SCOPES = (cst.FunctionDef, cst.Lambda, cst.ClassDef)
_LINE_END = re.compile(r"\r\n?|\n")


class SourceFile:
    """Text that goes in or comes out has no outer indentation, and ends its lines with a line feed."""

    def __init__(self, file: str, content: bytes, name: str = "") -> None:
        self.file, self._name = file, name
        self.module = cst.parse_module(content)
        self._text = content.decode(self.module.encoding)
        wrapper = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)
        self.parent: Any = wrapper.resolve(metadata.ParentNodeProvider).get
        self._positions = wrapper.resolve(metadata.PositionProvider)
        self._imported: Any = wrapper.resolve(metadata.QualifiedNameProvider)
        self._starts = [0, *(found.end() for found in _LINE_END.finditer(self._text)), len(self._text)]
        self._within: dict[Node, list[Node]] = {}

    # Finding.

    def line(self, node: Node) -> int:
        return int(self._positions[node].start.line)

    def spans(self, node: Node, line: int) -> bool:
        return self.line(node) <= line <= self._positions[node].end.line

    def _offsets(self, node: Node) -> tuple[int, int]:
        start, end = self._positions[node].start, self._positions[node].end
        return self._starts[start.line - 1] + start.column, self._starts[end.line - 1] + end.column

    def within(self, node: Node, kind: type[N]) -> list[N]:
        """Outermost first, itself included."""
        if node not in self._within:
            self._within[node] = [node, *(one for child in node.children for one in self.within(child, Node))]  # type: ignore[type-abstract]
        return [one for one in self._within[node] if isinstance(one, kind)]

    def around(self, node: Node) -> Iterator[Node]:
        """Innermost first."""
        while (node := self.parent(node)) is not None:
            yield node

    def function(self, node: Node) -> cst.FunctionDef | None:
        return next((one for one in self.around(node) if isinstance(one, cst.FunctionDef)), None)

    def loops(self, node: Node) -> list[cst.For | cst.While]:
        """Around it in its own function, innermost first."""
        own = itertools.takewhile(lambda one: not isinstance(one, SCOPES), self.around(node))
        return [one for one in own if isinstance(one, LOOPS)]

    def siblings(self, statement: Node) -> list[Node]:
        return list(self.parent(statement).body)

    def statement_of(self, node: Node) -> Node:
        """One that begins a line: what follows `if done:` on the same line belongs to that `if`."""
        blocks = (cst.IndentedBlock, cst.Module)
        return next(one for one in (node, *self.around(node)) if isinstance(self.parent(one), blocks))

    def statement_at(self, line: int) -> Node | None:
        found = [one for one in self.within(self.module, cst.BaseStatement) if self.spans(one, line)]  # type: ignore[type-abstract]
        return self.statement_of(found[-1]) if found else None

    def calls(self, node: Node, pattern: str) -> list[cst.Call]:
        """Those whose dotted name ends so, however it was imported."""
        return [one for one in self.within(node, cst.Call) if re.search(rf"(^|\.)({pattern})$", self.name(one.func))]

    def name(self, node: Node) -> str:
        known = self._imported[node]() if callable(self._imported.get(node)) else self._imported.get(node, ())
        imported = [one.name for one in known if one.source == metadata.QualifiedNameSource.IMPORT]
        return str(min(imported, default=self.code(node)))

    def indent_of(self, node: Node) -> str:
        line = self._text[self._starts[self.line(node) - 1] :]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def code(self, node: Node, last: Node | None = None) -> str:
        text = self._text[self._offsets(node)[0] : self._offsets(last or node)[1]]
        return _LINE_END.sub("\n", text).replace("\n" + self.indent_of(node), "\n")

    def where(self, node: Node) -> Location:
        return self.where_at(self.line(node))

    def where_at(self, line: int) -> Location:
        return Location(self.file, line, "", "".join(self._shown_lines[line - 1 : line]).strip(), self._name)

    @cached_property
    def _shown_lines(self) -> list[str]:
        return redact_source(_LINE_END.sub("\n", self._text)).split("\n")

    def fresh(self, name: str) -> str:
        taken = {one.value for one in self.within(self.module, cst.Name)}
        return next(one for one in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if one not in taken)

    # Writing.

    @cached_property
    def _quote(self) -> str:
        quotes = [one.quote for one in self.within(self.module, cst.SimpleString)]
        return "'" if quotes.count("'") > quotes.count('"') else '"'

    def quoted(self, text: str) -> str:
        return self._quote + text + self._quote

    def block(self, header: str, *body: str) -> str:
        return header + re.sub(r"\n(?=.)", "\n" + self.module.default_indent, "\n" + "\n".join(body))

    def _splice(self, start: int, stop: int, text: str, indent: str = "") -> TextEdits:
        encoding = self.module.encoding
        text = re.sub(r"\n(?=.)", "\n" + indent, text).replace("\n", self.module.default_newline)
        start, stop = (len(self._text[:at].encode(encoding)) for at in (start, stop))
        return (TextEdit(self.file, start, stop, text.encode(encoding.removesuffix("-sig")).decode("latin-1")),)

    def replace(self, node: Node, text: str, last: Node | None = None) -> TextEdits:
        return self._splice(self._offsets(node)[0], self._offsets(last or node)[1], text, self.indent_of(node))

    def cut(self, after: cst.BaseExpression, through: cst.BaseExpression) -> TextEdits:
        start, stop = (self._offsets([one, *one.rpar][-1])[1] for one in (after, through))
        return self._splice(start, stop, "")

    def wrap(self, node: Node, before: str, after: str) -> TextEdits:
        start, stop = self._offsets(node)
        return self._splice(start, start, before)[: bool(before)] + self._splice(stop, stop, after)[: bool(after)]

    def _end(self, statement: Node) -> int:
        """Of its last line, with any comment and the line's end."""
        return self._starts[self._positions[statement].end.line]

    def before(self, statement: Node, text: str) -> TextEdits:
        """Above its comments and decorators too."""
        first = next(iter(getattr(statement, "decorators", ())), statement)
        comments = itertools.takewhile(lambda one: one.comment, reversed(getattr(statement, "leading_lines", ())))
        at, indent = self._starts[self.line(first) - len(list(comments)) - 1], self.indent_of(statement)
        return self._splice(at, at, f"{indent}{text}\n", indent)

    def after(self, statement: Node, text: str, level: Node | None = None) -> TextEdits:
        at, indent = self._end(statement), self.indent_of(level or statement)
        lead = indent * (text[0] != "\n")
        ended = self._text[at - 1] in "\r\n"
        return self._splice(at, at, f"{lead}{text}\n" if ended else f"\n{lead}{text}", indent)

    def decorate(self, function: cst.FunctionDef, decorator: str) -> TextEdits:
        at = self._starts[self.line(function) - 1]
        return self._splice(at, at, f"{self.indent_of(function)}{decorator}\n")

    def whole(self, statement: Node) -> str:
        """With the comment at its end."""
        rest = self._text[self._offsets(statement)[1] : self._end(statement)]
        return self.code(statement) + rest.rstrip()

    def remove(self, statement: Node) -> TextEdits:
        """An `if` that is left empty goes too."""
        if len(self.siblings(statement)) == 1:
            outer = self.parent(self.parent(statement))
            alone = isinstance(outer, cst.If) and not outer.orelse and not isinstance(self.parent(outer), cst.If)
            return self.remove(outer) if alone else self.replace(statement, "pass")
        start, stop = self._starts[self.line(statement) - 1], self._end(statement)
        # A paragraph of its own takes one blank line along.
        above = re.search(r"(?<=\n)[ \t]*\r?\n\Z", self._text[:start])
        return self._splice(above.start() if above and re.match(r"[ \t]*\r?\n", self._text[stop:]) else start, stop, "")

    def _own_lines(self, first: Node, last: Node) -> list[int]:
        """Where each line starts that is neither blank nor inside a string."""
        strings = self.within(self.parent(first), cst.BaseString)  # type: ignore[type-abstract]
        return [
            self._starts[line - 1]
            for line in range(self.line(first), self._positions[last].end.line + 1)
            if self._text[self._starts[line - 1] : self._starts[line]].strip()
            and not any(one in self._positions and self.line(one) < line and self.spans(one, line) for one in strings)
        ]

    def nest(self, statements: Sequence[Node], header: str) -> TextEdits:
        unit, starts = self.module.default_indent, self._own_lines(statements[0], statements[-1])
        head = self._splice(starts[0], starts[0], f"{self.indent_of(statements[0])}{header}\n{unit}")
        return head + tuple(one for at in starts[1:] for one in self._splice(at, at, unit))

    def unnest(self, block: cst.With, header: str = "") -> TextEdits:
        """Put `header` in place of the block's own, and move its body out to that level."""
        if not isinstance(block.body, cst.IndentedBlock):
            return ()
        body, indent = block.body.body, self.indent_of(block)
        width = len(self.indent_of(body[0])) - len(indent)
        end = self._starts[self.line(block.body.header)]
        head = self._splice(self._starts[self.line(block) - 1], end, f"{indent}{header}\n" * bool(header), indent)
        starts = [at for at in self._own_lines(body[0], body[-1]) if self._text[at : at + width].isspace()]
        return head + tuple(one for at in starts for one in self._splice(at, at + width, ""))
