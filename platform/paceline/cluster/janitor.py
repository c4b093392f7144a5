"""End what a private Ray leaves behind, even if the driver is killed outright.

Ray's agents outlive a dead driver by up to a minute. This process waits for its standard input to
close, which the kernel sees to, and then ends the processes of that one Ray and removes its folder.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

import psutil


def _belongs_to_ray_in(process: psutil.Process, folder: str) -> bool:
    try:
        # Ray's workers overwrite their environment with a title, but keep their logs open.
        arguments = process.cmdline()
        if arguments and arguments[0].startswith("ray::"):
            return any(file.path.startswith(folder + os.sep) for file in process.open_files())
        return any(folder + os.sep + "session_" in argument for argument in arguments)
    except psutil.Error:
        return False


def _clean_up(folder: str) -> None:
    leftovers = [process for process in psutil.process_iter() if _belongs_to_ray_in(process, folder)]
    for process in leftovers:
        with contextlib.suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def watching(folder: str) -> Iterator[None]:
    """Clean up after the Ray in `folder` once the `with` block, or this process, has ended."""
    command = [sys.executable, "-P", "-m", __name__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield


if __name__ == "__main__":
    sys.stdin.read()
    _clean_up(sys.argv[1])
