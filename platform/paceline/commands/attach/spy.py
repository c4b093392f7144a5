"""Stack samples of another process, by py-spy. It only reads that process's memory, and never stops it."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path

from paceline.core.cgroups import read_text
from paceline.core.children import dying_with_parent
from paceline.storage.recording.snapshot import Frames

_PATIENCE_SECONDS = 2


def program() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


class Spy:
    def __init__(self, executable: str, pid: int, path: Path, seconds: float, hertz: int) -> None:
        self.pid, self._path = pid, path
        self.error = ""
        options = ["--nonblocking", "--idle", "--full-filenames", "--format", "speedscope", "--output", str(path)]
        timing = ["--rate", str(hertz), "--duration", str(math.ceil(seconds) + _PATIENCE_SECONDS)]
        with path.with_suffix(".log").open("wb") as log:
            self._process = subprocess.Popen(
                [executable, "record", "--pid", str(pid), *options, *timing],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                preexec_fn=dying_with_parent(),
            )

    def ask_to_end(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def threads(self) -> dict[str, list[Frames]]:
        """The samples of each, in order; by the kernel's number for it, where py-spy knows that."""
        try:
            self._process.wait(_PATIENCE_SECONDS)
            found = json.loads(self._path.read_bytes())
        except (subprocess.TimeoutExpired, OSError, ValueError):
            said = read_text(self._path.with_suffix(".log")).partition("Stack backtrace")[0]
            self.error = " ".join(said.split())[:300] or "it wrote nothing"
            return {}
        frames = [(one["file"], one["line"] or 0, one["name"].rpartition(".")[2]) for one in found["shared"]["frames"]]
        return {
            one["name"].removeprefix("Thread ").partition(" ")[0]: [
                tuple(frames[at] for at in sample) for sample in one["samples"]
            ]
            for one in found["profiles"]
        }


def why_blind(error: str, pid: int, again: str, root: Path = Path("/")) -> str:
    """What would let py-spy read the process. `again` is this command."""
    if not re.search("permi|root|denied|ptrace", error, re.IGNORECASE):
        return f"py-spy could not read it ({error.removeprefix('Error: ').rstrip('.')}). A newer py-spy may."
    scope = read_text(root / "proc/sys/kernel/yama/ptrace_scope").strip()
    owner = read_text(root / f"proc/{pid}/status").partition("\nUid:")[2].split()[:1]
    as_root = f"`sudo {again}`"
    if scope == "3":
        return "kernel.yama.ptrace_scope is 3, which forbids ptrace to everyone until a reboot. Use `paceline run`."
    if os.geteuid() == 0 or any((root / mark).exists() for mark in (".dockerenv", "run/.containerenv")):
        return (
            "ptrace is denied here, as it is in most containers. Enter this one with `docker exec --privileged "
            "--user root`, or attach from the host as root. A new one needs `--cap-add SYS_PTRACE`; in Kubernetes, "
            "SYS_PTRACE in securityContext.capabilities.add."
        )
    if owner and owner != [str(os.geteuid())]:
        return f"ptrace is denied, since the process belongs to another user. Run it as that user, or {as_root}."
    if scope in ("1", "2"):
        return (
            f"ptrace is denied, since kernel.yama.ptrace_scope is {scope}. Run {as_root}, or allow it until the next "
            "reboot with `sudo sysctl kernel.yama.ptrace_scope=0`."
        )
    return f"ptrace is denied, by a security module or by the process itself. Run {as_root}."
