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
from paceline.core.serial import Json
from paceline.storage.recording.snapshot import Frames

_GRACE_SECONDS = 2  # for py-spy to write its file; it also ends by itself this long after it should have been stopped
_MAX_ERROR_CHARACTERS = 300
_PERMISSION_ERROR = re.compile("permi|root|denied|ptrace", re.IGNORECASE)
_CONTAINER_MARKERS = (".dockerenv", "run/.containerenv")


def find_executable() -> str | None:
    """Find py-spy beside this Python, or else on the PATH."""
    return shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


class Spy:
    """One py-spy process, which samples the process `pid` into the file `output`."""

    def __init__(self, executable: str, pid: int, output: Path, seconds: float, hertz: int) -> None:
        self.pid = pid
        self.error = ""  # why `read_samples` found none
        self._output = output
        self._log = output.with_suffix(".log")
        options = ["--nonblocking", "--idle", "--full-filenames", "--format", "speedscope", "--output", str(output)]
        timing = ["--rate", str(hertz), "--duration", str(math.ceil(seconds) + _GRACE_SECONDS)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [executable, "record", "--pid", str(pid), *options, *timing],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                preexec_fn=dying_with_parent(),
            )

    def ask_to_stop(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def read_samples(self) -> dict[str, list[Frames]]:
        """Return each thread's stacks in order, by the kernel's id of the thread where py-spy knows that."""
        try:
            self._process.wait(_GRACE_SECONDS)
            speedscope = json.loads(self._output.read_bytes())
        except (subprocess.TimeoutExpired, OSError, ValueError):
            message = read_text(self._log).partition("Stack backtrace")[0]
            self.error = " ".join(message.split())[:_MAX_ERROR_CHARACTERS] or "it wrote nothing"
            return {}
        return _stacks_by_thread(speedscope)


def _stacks_by_thread(speedscope: Json) -> dict[str, list[Frames]]:
    frames = []
    for frame in speedscope["shared"]["frames"]:
        function = frame["name"].rpartition(".")[2]
        frames.append((frame["file"], frame["line"] or 0, function))
    stacks = {}
    for profile in speedscope["profiles"]:
        thread_id = profile["name"].removeprefix("Thread ").partition(" ")[0]
        stacks[thread_id] = [tuple(frames[index] for index in sample) for sample in profile["samples"]]
    return stacks


def explain_read_error(error: str, pid: int, attach_command: str, root: Path = Path("/")) -> str:
    """Say why py-spy could not read the process, and what would let it."""
    if not _PERMISSION_ERROR.search(error):
        return f"py-spy could not read it ({error.removeprefix('Error: ').rstrip('.')}). A newer py-spy may."
    scope = read_text(root / "proc/sys/kernel/yama/ptrace_scope").strip()
    uids = read_text(root / f"proc/{pid}/status").partition("\nUid:")[2].split()
    as_root = f"`sudo {attach_command}`"
    if scope == "3":
        return "kernel.yama.ptrace_scope is 3, which forbids ptrace to everyone until a reboot. Use `paceline run`."
    if os.geteuid() == 0 or any((root / marker).exists() for marker in _CONTAINER_MARKERS):
        return (
            "ptrace is denied here, as it is in most containers. Enter this one with `docker exec --privileged "
            "--user root`, or attach from the host as root. A new one needs `--cap-add SYS_PTRACE`; in Kubernetes, "
            "SYS_PTRACE in securityContext.capabilities.add."
        )
    if uids and uids[0] != str(os.geteuid()):
        return f"ptrace is denied, since the process belongs to another user. Run it as that user, or {as_root}."
    if scope in ("1", "2"):
        return (
            f"ptrace is denied, since kernel.yama.ptrace_scope is {scope}. Run {as_root}, or allow it until the next "
            "reboot with `sudo sysctl kernel.yama.ptrace_scope=0`."
        )
    return f"ptrace is denied, by a security module or by the process itself. Run {as_root}."
