"""A study's folder under the home: what was asked, its recordings, its result."""

from __future__ import annotations

import os
import re
import socket
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from paceline import files
from paceline.errors import UsageError

if TYPE_CHECKING:
    from paceline.analysis.measurement import Measurement
    from paceline.recording import Recording

DEFAULT_HOME = ".paceline"
LOST = "lost"
T = TypeVar("T")


class Study:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = files.read_json(folder / "study.json")
        self._folders: dict[str, Path] = {}
        self._ended: dict[Path, dict[str, Any]] = {}
        self._measured: dict[Path, Measurement | None] = {}
        self.damaged: set[Path] = set()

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
            identity["driver"] = _this_driver()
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

    def take_over(self, **options: Any) -> None:
        """Become its driver, and set aside what the last one left half done."""
        whole = set(self.usable_folders())
        infos = self.infos()
        # A run that the budget stopped before its first step says nothing, and must not count as done.
        empty = [
            f for f, info in infos.items() if info["status"] == "out_of_time" and not any(f.glob("process-*/rows.bin"))
        ]
        spoiled = {infos[folder]["labels"].get("block") for folder in empty}
        whole -= {folder for folder in whole if infos[folder]["labels"].get("block") in spoiled}
        for folder, info in infos.items():
            if info["status"] == "running" or (folder not in whole and info["status"] != LOST):
                files.write_json(
                    folder / "run.json", info | {"status": LOST, "reason": "was part of an unfinished block"}
                )
        self._ended.clear()
        self.plan |= {"driver": _this_driver(), "options": self.plan["options"] | options}
        files.write_json(self.folder / "study.json", self.plan)
        (self.folder / "result.json").unlink(missing_ok=True)

    def decided(self) -> dict[str, Any]:
        path = self.folder / "decisions.json"
        return files.read_json(path)["decisions"] if path.exists() else {}

    def decide(self, key: str, value: T, *, anew: bool = False) -> T:
        """Store a choice that depends on the clock or the cluster. A resumed study gets the first one."""
        decisions = self.decided()
        if anew or key not in decisions:
            decisions[key] = value
            files.write_json(self.folder / "decisions.json", {"decisions": decisions})
        return decisions[key]  # type: ignore[no-any-return]

    def in_progress(self) -> bool:
        import psutil

        driver = self.plan["driver"]
        if self.result() is not None:
            return False
        if driver["host"] != socket.gethostname():
            return True  # there is no telling, so leave it alone
        try:
            process = psutil.Process(driver["pid"])
            return bool(process.create_time() < driver["since"] + 2 and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    def run_folders(self) -> list[Path]:
        runs = self.folder / "runs"
        names = [name for name in os.listdir(runs) if name.isdigit()] if runs.is_dir() else []
        # Asked after every run, and making thousands of paths each time would add up.
        self._folders.update((name, runs / name) for name in names if name not in self._folders)
        return [self._folders[name] for name in sorted(names, key=int)]

    def info(self, folder: Path) -> dict[str, Any] | None:
        """A run's run.json; None if the run has not begun, or the file is damaged."""
        if folder in self._ended or not (folder / "run.json").exists():
            return self._ended.get(folder)
        try:
            info = files.read_json(folder / "run.json")
        except files.Damaged:
            self.damaged.add(folder)
            return None
        if info["status"] != "running":
            self._ended[folder] = info
        return info

    def infos(self) -> dict[Path, dict[str, Any]]:
        return {folder: info for folder in self.run_folders() if (info := self.info(folder)) is not None}

    def usable_folders(self) -> list[Path]:
        """Half a block is never used: its runs lack the partners that they were to be compared with."""
        infos = {folder: info for folder, info in self.infos().items() if info["status"] != LOST}
        ended = Counter(info["labels"].get("block") for info in infos.values() if info["status"] != "running")
        return [
            folder
            for folder, info in infos.items()
            if (size := info["labels"].get("block_size", 1)) == 1 or ended[info["labels"]["block"]] == size
        ]

    def recordings(self) -> list[Recording]:
        from paceline.recording import Recording  # pandas: not before the user's script has started

        return [Recording(folder) for folder in self.usable_folders()]

    def measured(self, recording: Recording) -> Measurement | None:
        """Kept, since a study reads its runs as they end, and all of them again for its result."""
        from paceline.analysis.measurement import measure

        if recording.folder not in self._measured:
            self._measured[recording.folder] = measure(recording)
        return self._measured[recording.folder]

    def count_runs(self) -> dict[str, int]:
        infos = self.infos()
        statuses = [infos[folder]["status"] for folder in self.usable_folders()]
        return {"planned": len(statuses), "finished": statuses.count("finished"), "failed": statuses.count("failed")}

    def result(self) -> dict[str, Any] | None:
        path = self.folder / "result.json"
        return files.read_json(path) if path.exists() else None


def _this_driver() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid(), "since": time.time()}
