"""How often each line opens the same file for reading."""

import os
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

from paceline.core.patching import after_import, wrap
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

_MOST_PATHS = 2000  # a dataset can have a file for each sample
_MOST_REPORTED = 8


@dataclass(frozen=True, kw_only=True)
class Opens(Reading):
    """The files that were opened more than once since the last reading."""

    kind = "file_reopen"
    opens: tuple[tuple[Location | None, str, int], ...]  # the line, the file's name, and how often


class OpenedFiles(Instrument):
    """Counts h5py's files in every run, and all files in an inspected trial."""

    name = "opened_files"

    def install(self) -> None:
        self._opens: Counter[tuple[Any, str]] = Counter()
        note = self.guarded(self._note)

        def watch_h5py(h5py: Any) -> None:
            @wrap(h5py.File, "__init__")
            def _(original: Any) -> Any:
                def init(file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
                    if mode == "r":
                        note(name)
                    original(file, name, mode, *args, **kwargs)

                return init

        after_import("h5py", self.guarded(watch_h5py))  # it opens files in C, with no audit event
        if self.probe.spec.inspect:  # an audit hook can never be removed, and taxes every audited call

            def audit(event: str, arguments: Any) -> None:
                if event == "sqlite3.connect" or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                    note(arguments[0])

            sys.addaudithook(audit)

    def _note(self, path: Any) -> None:
        if self.probe.training and not self.probe.busy and isinstance(path, (str, os.PathLike)):
            site = frames.caller()
            key = site, os.fspath(path)
            if site and (key in self._opens or len(self._opens) < _MOST_PATHS):
                self._opens[key] += 1

    def after_fork(self) -> None:
        self._opens.clear()

    def read(self) -> Opens | None:
        opens, self._opens = self._opens, Counter()
        reopened = [
            (frames.with_source(site), os.path.basename(path), count)
            for (site, path), count in opens.most_common(_MOST_REPORTED)
            if count > 1
        ]
        return Opens(opens=tuple(reopened)) if reopened else None

    read_in_worker = read
