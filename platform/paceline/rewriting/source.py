"""Make text edits of a parsed file. Every byte outside an edit stays as the user wrote it."""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import libcst as cst

from paceline.core.change import TextEdit
from paceline.rewriting.parsed import Node, ParsedFile

TextEdits = tuple[TextEdit, ...]
ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)  # expressions that never need parentheses


def _indent_later_lines(text: str, indent: str) -> str:
    return re.sub(r"\n(?=.)", "\n" + indent, text)


class SourceFile(ParsedFile):
    """A parsed file whose methods return text edits. They change nothing, so all edits refer to the same text.

    Give new code without outer indentation and with line feeds. It gets the file's indentation, line ends and encoding.
    """

    @cached_property
    def _usual_quote(self) -> str:
        quotes = [string.quote for string in self.within(self.module, cst.SimpleString)]
        return "'" if quotes.count("'") > quotes.count('"') else '"'

    def quoted(self, text: str) -> str:
        return self._usual_quote + text + self._usual_quote

    def block(self, header: str, *body: str) -> str:
        """Return the code of a compound statement, indented as this file does it."""
        return header + _indent_later_lines("\n" + "\n".join(body), self.module.default_indent)

    def _edit(self, start: int, stop: int, text: str, indent: str = "") -> TextEdits:
        """Replace the characters from `start` to `stop`."""
        encoding = self.module.encoding
        text = _indent_later_lines(text, indent).replace("\n", self.module.default_newline)
        content = text.encode(encoding.removesuffix("-sig"))  # the byte order mark comes only once
        start_byte = len(self._text[:start].encode(encoding))
        stop_byte = len(self._text[:stop].encode(encoding))
        return (TextEdit(self.file, start_byte, stop_byte, content.decode("latin-1")),)

    def _insert(self, offset: int, text: str, indent: str = "") -> TextEdits:
        if not text:
            return ()
        return self._edit(offset, offset, text, indent)

    def replace(self, node: Node, text: str, last: Node | None = None) -> TextEdits:
        return self._edit(self._start(node), self._stop(last or node), text, self.indent_of(node))

    def cut(self, after: cst.BaseExpression, through: cst.BaseExpression) -> TextEdits:
        """Delete from the end of one expression to the end of a later one."""
        return self._edit(self._stop_with_parentheses(after), self._stop_with_parentheses(through), "")

    def _stop_with_parentheses(self, expression: cst.BaseExpression) -> int:
        return self._stop(expression.rpar[-1] if expression.rpar else expression)

    def wrap(self, node: Node, before: str, after: str) -> TextEdits:
        return self._insert(self._start(node), before) + self._insert(self._stop(node), after)

    def append(self, expression: cst.BaseExpression, text: str) -> TextEdits:
        """Insert text after an expression and its closing parentheses."""
        return self._insert(self._stop_with_parentheses(expression), text)

    def call_method_on(self, expression: cst.BaseExpression, call: str) -> TextEdits:
        if expression.lpar or isinstance(expression, ATOMS):
            return self.append(expression, f".{call}")
        return self.wrap(expression, "(", f").{call}")

    def insert_before(self, statement: Node, text: str) -> TextEdits:
        """Insert lines above a statement, its decorators and its comments."""
        decorators = getattr(statement, "decorators", ())
        first_line = self.line(decorators[0] if decorators else statement)
        lines_above = reversed(getattr(statement, "leading_lines", ()))
        comments = list(itertools.takewhile(lambda line: line.comment, lines_above))
        indent = self.indent_of(statement)
        return self._insert(self._line_start(first_line - len(comments)), f"{indent}{text}\n", indent)

    def insert_after(self, statement: Node, text: str, level: Node | None = None) -> TextEdits:
        """Insert lines below a statement, indented like it or like `level`."""
        offset = self._next_line_start(statement)
        indent = self.indent_of(level or statement)
        lines = text if text.startswith("\n") else indent + text  # a blank line is not indented
        if self._text[offset - 1] in "\r\n":
            return self._insert(offset, f"{lines}\n", indent)
        return self._insert(offset, f"\n{lines}", indent)  # the file has no final line end

    def decorate(self, function: cst.FunctionDef, decorator: str) -> TextEdits:
        return self._insert(self._line_start(self.line(function)), f"{self.indent_of(function)}{decorator}\n")

    def remove(self, statement: Node) -> TextEdits:
        """Delete a statement. An `if` that it leaves empty goes too; any other block gets a `pass`."""
        if len(self.siblings(statement)) == 1:
            owner = self.owner(statement)
            if isinstance(owner, cst.If) and not owner.orelse and not isinstance(self.parent(owner), cst.If):
                return self.remove(owner)
            return self.replace(statement, "pass")
        start = self._line_start(self.line(statement))
        stop = self._next_line_start(statement)
        blank_above = re.search(r"(?<=\n)[ \t]*\r?\n\Z", self._text[:start])
        blank_below = re.match(r"[ \t]*\r?\n", self._text[stop:])
        if blank_above and blank_below:  # a paragraph of its own takes one blank line along
            start = blank_above.start()
        return self._edit(start, stop, "")

    def remove_all(self, statements: Iterable[Node]) -> TextEdits:
        text_edits: TextEdits = ()
        for statement in statements:
            text_edits += self.remove(statement)
        return text_edits

    def _indentable_line_starts(self, first: Node, last: Node) -> list[int]:
        """Return the offsets of those lines of the statements that are neither blank nor inside a string."""
        inside_strings: set[int] = set()
        for node in self.descendants(self.parent(first)):
            if isinstance(node, cst.BaseString) and node in self._positions:
                inside_strings.update(range(self.line(node) + 1, self.last_line(node) + 1))
        starts = []
        for line in range(self.line(first), self.last_line(last) + 1):
            text = self._text[self._line_start(line) : self._line_start(line + 1)]
            if text.strip() and line not in inside_strings:
                starts.append(self._line_start(line))
        return starts

    def nest(self, statements: Sequence[Node], header: str) -> TextEdits:
        """Indent consecutive statements under a new header, such as `with torch.no_grad():`."""
        step = self.module.default_indent
        first, *later = self._indentable_line_starts(statements[0], statements[-1])
        text_edits = self._insert(first, f"{self.indent_of(statements[0])}{header}\n{step}")
        for start in later:
            text_edits += self._insert(start, step)
        return text_edits

    def unnest(self, block: cst.With, header: str = "") -> TextEdits:
        """Put `header` in place of the `with` line, and dedent the body to that level."""
        if not isinstance(block.body, cst.IndentedBlock):
            return ()
        body = block.body.body
        indent = self.indent_of(block)
        width = len(self.indent_of(body[0])) - len(indent)
        header_start = self._line_start(self.line(block))
        header_stop = self._line_start(self.line(block.body.header) + 1)
        text_edits = self._edit(header_start, header_stop, f"{indent}{header}\n" if header else "", indent)
        for start in self._indentable_line_starts(body[0], body[-1]):
            if self._text[start : start + width].isspace():
                text_edits += self._edit(start, start + width, "")
        return text_edits
