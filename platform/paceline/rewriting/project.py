"""The user's files and one recording of them: where a rewrite finds what it edits."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from paceline.analysis.evidence import Evidence
from paceline.core.change import TextEdit
from paceline.core.values import Location
from paceline.core.workload import sources
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.program import Program
from paceline.rewriting.source import Node, SourceFile

_LARGEST_BYTES = 400_000  # LibCST takes seconds for each 100 kB


@dataclass(frozen=True)
class Site:
    source: SourceFile
    statement: Node
    line: int  # of a long statement, the one that was asked for

    def calls(self, pattern: str) -> list[cst.Call]:
        """Of a block, only those in its header."""
        body = getattr(self.statement, "body", None)
        inner = self.source.calls(body, pattern) if isinstance(body, cst.IndentedBlock) else []
        return [one for one in self.source.calls(self.statement, pattern) if one not in inner]

    @property
    def where(self) -> Location:
        return self.source.where_at(self.line)


class Project:
    def __init__(self, program: Program, evidence: Evidence, text_edits: Sequence[TextEdit] = ()) -> None:
        """`text_edits` were in the files when the recording was made. New ones are still against the user's own."""
        self.program, self.evidence, self._splices = program, evidence, text_edits
        self._sources: dict[str, SourceFile | None] = {}
        self.unparsed: dict[str, str] = {}  # with the reason

    def source(self, file: str) -> SourceFile | None:
        if file not in self._sources:
            self._sources[file], name = None, os.path.relpath(file, self.program.cwd)
            name, content = (
                os.path.basename(file) if name[:2] == ".." else name,
                splicing.content_of(self.program, file),
            )
            try:
                if len(content) > _LARGEST_BYTES:
                    raise ValueError(f"it is over {_LARGEST_BYTES // 1000} kB")
                self._sources[file] = SourceFile(file, content, name)
            except cst.ParserSyntaxError as error:
                self.unparsed[name] = f"LibCST cannot parse line {error.raw_line}"
            except (ValueError, SyntaxError, RecursionError) as error:
                self.unparsed[name] = str(error)
        return self._sources[file]

    def original(self, where: Location) -> Location:
        return splicing.before_splices(self.program, self._splices, where)

    def at(self, *places: Location | None) -> Iterator[Site]:
        """Those that are known, and can be parsed."""
        for where in dict.fromkeys(self.original(one) for one in places if one):
            if (source := self.source(where.file)) and (statement := source.statement_at(where.line)):
                yield Site(source, statement, where.line)

    def holding(self, word: str) -> Iterator[SourceFile]:
        """The workload's own files that have this word in them."""
        names = (name for name, content in self.program.sources.items() if word.encode() in content)
        return filter(None, (self.source(name) for name in names if name.endswith(".py")))

    def main(self) -> Iterator[SourceFile]:
        """The file that Python starts."""
        files = [str(one) for one in sources.own_code(self.program)]
        starts = [one for one in files if not one.endswith("__init__.py")] if not self.program.source else files
        return filter(None, map(self.source, starts[:1]))

    def training_lines(self, source: SourceFile) -> list[int]:
        """Those from which the backward pass or the update is reached."""
        lines = self.evidence.training_lines(source.file)
        return [self.original(Location(source.file, line, "", "")).line for line in lines]

    def trains(self, source: SourceFile, node: Node) -> bool:
        return any(source.spans(node, line) for line in self.training_lines(source))
