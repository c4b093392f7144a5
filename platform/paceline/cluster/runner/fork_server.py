"""Own a warm template, and decide which runs may be forked from it."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from paceline.cluster.runner.request import as_launched, environment_for
from paceline.core import serial
from paceline.core.files import short_temporary_folder
from paceline.core.workload import sources
from paceline.core.workload.program import Program, ProgramKind
from paceline.probe.events import clock
from paceline.probe.launch.fork_server import ForkOrder

_SERVE = "import sys; from paceline.probe.launch.fork_server import serve; serve(sys.argv[1], sys.argv[2:])"
# Slow to import, and known to start no thread while they load.
_SAFE_TO_PRELOAD = {"pandas", "h5py", "scipy", "sklearn", "torchvision"}
_FRAMEWORKS = {
    "lightning": ["lightning"],
    "pytorch_lightning": ["pytorch_lightning"],
    "transformers": ["transformers.trainer"],
}


@dataclass(frozen=True)
class ForkServerAddress:
    """How to reach a running template."""

    address: str
    modules: frozenset[str]
    cold_start_seconds: float

    def is_faithful_for(self, program: Program) -> bool:
        """False if a file of the user's has the name of a module that the template has loaded."""
        folder = Path(program.source).parent if program.kind == ProgramKind.SCRIPT and program.source else program.cwd
        try:
            entries = list(Path(folder).iterdir())
        except OSError:
            return False
        names = {e.stem for e in entries if e.suffix == ".py" or os.path.exists(e / "__init__.py")}
        return program.kind == ProgramKind.FUNCTION or not names & self.modules - {"__main__"}


def _preloads(program: Program) -> list[str]:
    """Only what the script itself imports at its top: more would change what its collector walks."""
    imports = sources.outline(program, program.source or "").imports
    names = [imported.module for imported in imports if imported.at_top and not imported.level]
    tops = [name.partition(".")[0] for name in names]
    safe = [name for name, top in zip(names, tops, strict=True) if top in _SAFE_TO_PRELOAD]
    launcher = ["torch.distributed.launcher.api"] if program.launch else []
    return launcher + safe + [module for top in tops for module in _FRAMEWORKS.get(top, [])]


class ForkServer:
    """Lives until `close`, or until its owner dies."""

    def __init__(self, program: Program | None, environment: Mapping[str, str], folder: str | None = None) -> None:
        """It removes `folder` when it ends."""
        self._folder = folder or short_temporary_folder()
        self._process: subprocess.Popen[bytes] | None = None
        self._warm: ForkServerAddress | None = None
        # macOS's system libraries are not safe to fork, and Windows cannot.
        if program is None or sys.platform != "linux":
            return
        self._address = os.path.join(self._folder, "template")
        self._started = clock()
        self._process = subprocess.Popen(
            [program.python, "-c", _SERVE, self._address, *_preloads(program)],
            env=environment_for(as_launched(program, environment)),
            cwd=program.cwd if os.path.isdir(program.cwd) else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # a hang-up must not keep it from tidying up
        )

    def ready(self) -> ForkServerAddress | None:
        """Wait for it. None if it could not start; a cold start will then show the reason."""
        if self._warm is None and self._process is not None and self._process.stdout is not None:
            for line in self._process.stdout:
                if line.startswith(b'[["'):  # a library may have printed first
                    modules, ready_at, queued = json.loads(line)
                    self._warm = ForkServerAddress(self._address, frozenset(modules), ready_at - self._started - queued)
                    break
        return self._warm

    def close(self) -> None:
        if self._process is not None:
            if self._warm is None:
                self._process.kill()
            self._process.communicate()
            self._process = None
        shutil.rmtree(self._folder, ignore_errors=True)


class Fork:
    """A run forked from the template. Closing the connection kills it and its children."""

    def __init__(self, warm: ForkServerAddress, order: ForkOrder, stdout: int, stderr: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(warm.address)
            socket.send_fds(self._socket, [b"R"], [stdout, stderr])
            self._socket.sendall(serial.dumps(order).encode() + b"\n")
            if (pid := self._number()) is None:
                raise ConnectionError("the template has gone")
        except OSError:
            self._socket.close()
            raise
        self.pid = pid

    def _number(self) -> int | None:
        text = b""
        while (byte := self._socket.recv(1)) not in (b"\n", b""):
            text += byte
        return int(text) if text else None

    def wait(self, seconds: float) -> int | None:
        if not select.select([self._socket], [], [], seconds)[0]:
            return None
        if (code := self._number()) is None:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            raise ConnectionError("the template has gone")
        return code

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(10)
            self._socket.recv(64)  # until it is dead, so that it cannot disturb the next run
