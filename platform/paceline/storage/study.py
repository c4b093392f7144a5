"""A study's folder under the home: what was asked, its recordings, its result."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import psutil
from filelock import FileLock, Timeout

from paceline.core import files, serial
from paceline.core.change import NO_CHANGE, Change
from paceline.core.errors import UsageError
from paceline.core.workload.program import Description
from paceline.probe.spec import FUNCTION_FILE, SPEC_FILE
from paceline.storage.recording.info import RunInfo, Status

DEFAULT_HOME = ".paceline"
_LOCK = ".driver.lock"
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those that every command has, as they are stored: with no password."""

    settings: Change = NO_CHANGE
    steps: int | None = None
    budget: float | None = None
    max_memory: int | None = None
    hang_after: float | None = None
    gpus: int | None = None  # on each node
    nodes: int | None = None
    allow_hosts: tuple[str, ...] = ()
    address: str | None = None
    storage: str | None = None  # Optuna's


@dataclass(frozen=True)
class Driver:
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    since: float = field(default_factory=time.time)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """study.json."""

    id: str
    command: str
    title: str
    created: float
    driver: Driver
    workloads: Sequence[Description]
    options: serial.Json  # the shared ones and the command's own


@dataclass(frozen=True)
class Ending:
    """What every result.json has, even that of a study with no result."""

    status: Status
    text: str


@dataclass(frozen=True)
class RunCounts:
    planned: int
    finished: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class Notice:
    """What `run` said while the training was going."""

    shape: str  # or "stuck"
    step: int
    cause: str | None
    where: str | None
    text: str


@dataclass(frozen=True)
class _Decisions:
    decisions: serial.Json


class Unwritable(UsageError):
    def __init__(self, home: str | os.PathLike[str], error: OSError) -> None:
        self.number, self.problem = error.errno, f"Cannot write to {os.fspath(home)}: {error.strerror}."
        super().__init__(f"{self.problem} Give --home a folder that you can write to.")


def _studies_in(home: str | os.PathLike[str]) -> Path:
    if (path := os.path.expanduser(home)).startswith("~") and not os.path.exists(path):
        raise UsageError(f"{path} begins with the name of no user. Give --home a folder that you can write to.")
    return Path(os.path.realpath(path), "studies")


class Study:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name, self.home = folder, folder.name, folder.parents[1]
        self.plan = files.read_json(folder / "study.json", Plan)
        self._folders: dict[str, Path] = {}
        self._ended: dict[Path, RunInfo] = {}
        self.damaged: set[Path] = set()
        self.arrivals: list[Path] = []  # the runs of the blocks that have just ended, for their command to take

    @property
    def options(self) -> Options:
        return self.asked(Options)

    def asked(self, kind: type[T]) -> T:
        return files.decoded(self.folder / "study.json", kind, self.plan.options)

    @classmethod
    def create(
        cls, home: str | os.PathLike[str], command: str, title: str, workloads: Sequence[Description], *options: object
    ) -> Study:
        studies, folder = _studies_in(home), None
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
            asked = {key: value for one in options for key, value in serial.encode(one).items()}
            plan = Plan(
                id=uuid.uuid4().hex,
                command=command,
                title=title,
                created=time.time(),
                driver=Driver(),
                workloads=workloads,
                options=asked,
            )
            files.write_json(folder / "study.json", plan)
        except OSError as error:
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)
            raise Unwritable(home, error) from None
        return cls(folder)

    @classmethod
    def find(cls, home: str | os.PathLike[str], name: str | os.PathLike[str] | None = None) -> Study:
        """By name or by path; the latest by default."""
        studies = _studies_in(home)
        for folder in [] if name is None else [studies / name, Path(name)]:
            if os.path.isfile(folder / "study.json"):
                return cls(folder.resolve())
        known = cls.folders_in(home)
        if not known:
            raise UsageError(f"No study in {os.fspath(home)}. Start one with `paceline run SCRIPT`, or give --home.")
        if name is not None:
            latest = ", ".join(folder.name for folder in reversed(known[:8]))
            raise UsageError(f"No study named {os.fspath(name)} in {os.fspath(home)}. The latest are: {latest}.")
        return cls(known[0])

    @staticmethod
    def folders_in(home: str | os.PathLike[str]) -> list[Path]:
        """The latest first."""
        known = sorted(_studies_in(home).glob("*/study.json"), key=lambda path: -path.stat().st_mtime)
        return [path.parent for path in known]

    @contextlib.contextmanager
    def driven(self, *, insist: bool = True) -> Iterator[None]:
        """Be its only driver. The kernel frees the lock when its holder dies, whatever the host is then called."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.folder / _LOCK, timeout=1, thread_local=False))
            except Timeout:
                if insist:
                    raise self.still_running() from None
            except (OSError, NotImplementedError) as error:
                if insist and isinstance(error, OSError):
                    raise Unwritable(self.home, error) from None
            yield

    def still_running(self) -> UsageError:
        driver = Study(self.folder).plan.driver
        return UsageError(f"{self.name} is still running, as process {driver.pid} on {driver.host}.")

    def tidy(self) -> None:
        """Remove what runs that were killed have left."""
        for folder in self.run_folders():
            if (info := self.info(folder)) is None or info.status in (Status.RUNNING, Status.LOST):
                files.remove_scratch(folder / "scratch")
                for name in (SPEC_FILE, FUNCTION_FILE):
                    (folder / name).unlink(missing_ok=True)

    def take_over(self, **options: object) -> None:
        """Become its driver, and set aside what the last one left half done."""
        self.tidy()
        infos, usable = self.infos(), set(self.usable_folders())
        # A run that the budget stopped before its first step says nothing, and must not count as done.
        late = [folder for folder, info in infos.items() if info.status == Status.OUT_OF_TIME]
        spoiled = {infos[folder].placement.block for folder in late if not any(folder.glob("process-*/rows.bin"))}
        for folder, info in infos.items():
            whole = folder in usable and info.placement.block not in spoiled and info.status != Status.RUNNING
            if not whole and info.status != Status.LOST:
                files.write_json(
                    folder / "run.json", replace(info, status=Status.LOST, reason="was part of an unfinished block")
                )
        self._ended.clear()
        self.plan = replace(self.plan, driver=Driver(), options=self.plan.options | serial.encode(options))
        files.write_json(self.folder / "study.json", self.plan)
        (self.folder / "result.json").unlink(missing_ok=True)

    def _decisions(self) -> serial.Json:
        path = self.folder / "decisions.json"
        return files.read_json(path, _Decisions).decisions if path.exists() else {}

    def decided(self, key: str, kind: type[T]) -> T | None:
        stored = self._decisions().get(key)
        return None if stored is None else files.decoded(self.folder / "decisions.json", kind, stored)

    def decide(self, key: str, value: T) -> T:
        """Store a choice that depends on the clock or the cluster, so that a resumed study can make it alike."""
        files.write_json(self.folder / "decisions.json", _Decisions(self._decisions() | {key: value}))
        return value

    def notices(self) -> list[Notice]:
        return self.decided("notices", list[Notice]) or []

    def add_notice(self, notice: Notice) -> None:
        self.decide("notices", [*self.notices(), notice])

    def in_progress(self) -> bool:
        try:
            if (self.folder / _LOCK).exists():
                with FileLock(self.folder / _LOCK, timeout=0):
                    pass
        except Timeout:
            return True
        except (OSError, NotImplementedError):  # a home that is read-only, or has no locks
            pass
        return self.driver_lives()

    def driver_lives(self) -> bool:
        """For where no lock tells: a real training whose watcher has died, or an earlier release's driver."""
        driver = self.plan.driver
        if self.ending() is not None or driver.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(driver.pid)
            return bool(process.create_time() < driver.since + 2 and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    def run_folders(self) -> list[Path]:
        runs = self.folder / "runs"
        names = [name for name in os.listdir(runs) if name.isdigit()] if runs.is_dir() else []
        # Asked after every run, and making thousands of paths each time would add up.
        self._folders.update((name, runs / name) for name in names if name not in self._folders)
        return [self._folders[name] for name in sorted(names, key=int)]

    def info(self, folder: Path) -> RunInfo | None:
        """None if the run has not begun, or its run.json is damaged."""
        if folder in self._ended or not (folder / "run.json").exists():
            return self._ended.get(folder)
        try:
            info = files.read_json(folder / "run.json", RunInfo)
        except files.Damaged:
            self.damaged.add(folder)
            return None
        if info.status != Status.RUNNING:
            self._ended[folder] = info
        return info

    def infos(self) -> dict[Path, RunInfo]:
        return {folder: info for folder in self.run_folders() if (info := self.info(folder)) is not None}

    def usable_folders(self) -> list[Path]:
        """Half a block is never used: its runs lack the partners that they were to be compared with."""
        infos = {folder: info for folder, info in self.infos().items() if info.status != Status.LOST}
        ended = Counter(info.placement.block for info in infos.values() if info.status != Status.RUNNING)
        return [
            folder for folder, info in infos.items() if info.placement.block_size in (1, ended[info.placement.block])
        ]

    def count_runs(self) -> RunCounts:
        infos = self.infos()
        statuses = [infos[folder].status for folder in self.usable_folders()]
        return RunCounts(len(statuses), statuses.count(Status.FINISHED), statuses.count(Status.FAILED))

    def ending(self) -> Ending | None:
        path = self.folder / "result.json"
        with contextlib.suppress(files.Damaged):  # it is only a view of the recordings
            return files.read_json(path, Ending) if path.exists() else None
        return None
