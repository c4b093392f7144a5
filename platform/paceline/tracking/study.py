"""A study's folder under the home: what was asked, its recordings, its result."""

from __future__ import annotations

import os
import re
import socket
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paceline import files
from paceline.errors import UsageError

if TYPE_CHECKING:
    from paceline.recording import Recording

DEFAULT_HOME = ".paceline"


class Study:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = files.read_json(folder / "study.json")
        self._ended: dict[Path, Recording] = {}

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def home(self) -> Path:
        return self.folder.parents[1]

    @classmethod
    def create(cls, home: str | os.PathLike[str], command: str, title: str, plan: dict[str, Any]) -> Study:
        studies = Path(home).expanduser().resolve() / "studies"
        stem = f"{command}-" + (re.sub(r"[^\w.-]+", "_", title.removesuffix(".py"))[:40] or "workload")
        try:
            if not studies.parent.exists():
                studies.parent.mkdir(parents=True, exist_ok=True)
                (studies.parent / ".gitignore").write_text("*\n")
            studies.mkdir(exist_ok=True)
            taken = (re.fullmatch(re.escape(stem) + r"-(\d+)", name) for name in os.listdir(studies))
            number = max((int(match[1]) for match in taken if match), default=0)
            while True:
                number += 1
                folder = studies / f"{stem}-{number}"
                try:
                    folder.mkdir()
                    break
                except FileExistsError:  # another study got there first
                    continue
            (folder / "runs").mkdir()
            identity: dict[str, Any] = {
                "id": uuid.uuid4().hex,
                "command": command,
                "title": title,
                "created": time.time(),
            }
            identity["driver"] = {"host": socket.gethostname(), "pid": os.getpid()}
            files.write_json(folder / "study.json", identity | plan)
        except OSError as error:
            raise UsageError(
                f"Cannot write to {os.fspath(home)}: {error.strerror}. Give --home a folder that you can write to."
            ) from None
        return cls(folder)

    @classmethod
    def find(cls, home: str | os.PathLike[str], name: str | os.PathLike[str] | None = None) -> Study:
        """By name or by path; the latest by default."""
        studies = Path(home).expanduser().resolve() / "studies"
        for folder in [] if name is None else [studies / name, Path(name)]:
            if os.path.isfile(folder / "study.json"):
                return cls(folder.resolve())
        known = sorted(studies.glob("*/study.json"), key=lambda path: path.stat().st_mtime)
        if not known:
            raise UsageError(f"No study in {os.fspath(home)}. Start one with `paceline run SCRIPT`, or give --home.")
        if name is not None:
            latest = ", ".join(path.parent.name for path in known[-8:])
            raise UsageError(f"No study named {os.fspath(name)} in {os.fspath(home)}. The latest are: {latest}.")
        return cls(known[-1].parent)

    def in_progress(self) -> bool:
        import psutil

        driver = self.plan["driver"]
        if self.result() is not None:
            return False
        if driver["host"] != socket.gethostname():
            return True  # there is no telling, so leave it alone
        try:
            process = psutil.Process(driver["pid"])
            return bool(process.create_time() < self.plan["created"] + 2 and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    def run_folders(self) -> list[Path]:
        return sorted(path.parent for path in self.folder.glob("runs/[!.]*/run.json"))

    def recording(self, folder: Path) -> Recording:
        from paceline.recording import Recording  # pandas: not before the user's script has started

        recording = self._ended.get(folder) or Recording(folder)
        if recording.info["status"] != "running":
            self._ended[folder] = recording
            if len(self._ended) > 64:
                del self._ended[next(iter(self._ended))]
        return recording

    def recordings(self) -> list[Recording]:
        return [self.recording(folder) for folder in self.run_folders()]

    def result(self) -> dict[str, Any] | None:
        path = self.folder / "result.json"
        return files.read_json(path) if path.exists() else None
