"""Record each case once, and store the recordings on which `make check` scores the ranking.

    python benchmarks/record_corpus.py [NAME ...]

With names, only those cases are recorded, and the others keep their stored recordings. Each takes up to 14 seconds
and needs an otherwise idle machine. Afterwards, check the lists of exceptions in tests/rules/test_corpus.py.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import corpus
from paceline.cluster.runner.fork_server import ForkServer, ForkServerAddress
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.trial import run_trial
from paceline.core.workload import sources
from paceline.core.workload.prepare import Workload, prepare

MAX_SECONDS = 14  # long enough for the slowest decay to show
OUTPUT_FILES = ("stdout.txt", "stderr.txt", "stack.txt")  # no rule reads them
IDENTIFYING_FIELDS = ("host", "system", "cpu", "memory_bytes")


def record(case: corpus.Case, scripts: Path, recording: Path, fork_server: ForkServerAddress | None) -> None:
    """Run a copy of the case as `diagnose` runs its first, inspected trial."""
    folder = scripts / case.name
    shutil.copytree(case.script.parent, folder)  # with the modules that it imports
    shutil.rmtree(recording, ignore_errors=True)
    if "os.environ" in case.script.read_text():
        fork_server = None  # it sets variables that torch reads at import
    with contextlib.chdir(folder):
        program = sources.frozen(prepare(Workload(script=folder / case.script.name)))
        request = Request(program=program, arm="as is", seed=0, seconds=MAX_SECONDS, inspect=True)
        run_trial(request, recording, dict(os.environ), fork_server)


def anonymised(path: Path, placeholders: dict[Path, str]) -> bytes:
    """Return a recording's file without what identifies this machine: its name, its hardware's and its folders."""
    content = path.read_bytes()
    if path.name == "run.json":
        info = json.loads(content)
        info["machine"] |= dict.fromkeys(IDENTIFYING_FIELDS)
        content = json.dumps(info).encode()
    if path.suffix in (".json", ".jsonl"):
        for folder, placeholder in placeholders.items():
            content = content.replace(os.fsencode(folder), placeholder.encode())
    return content


def pack(recordings: Path, placeholders: dict[Path, str]) -> None:
    """Write the archive. Its members have no owner and no time, so equal recordings give an equal file."""
    paths = [path for path in recordings.rglob("*") if path.is_file() and path.name not in OUTPUT_FILES]
    with tarfile.open(corpus.RECORDINGS, "w:xz", preset=9) as archive:
        for path in sorted(paths, key=lambda path: (path.name, path)):  # like files compress better side by side
            content = anonymised(path, placeholders)
            member = tarfile.TarInfo(path.relative_to(recordings).as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names
    cases = corpus.load(only=names)
    unknown = set(names) - {case.name for case in cases}
    if unknown:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    with tempfile.TemporaryDirectory() as scratch:
        scripts, recordings = Path(scratch).resolve() / "scripts", Path(scratch) / "recordings"
        scripts.mkdir()
        recordings.mkdir()
        if names:
            with tarfile.open(corpus.RECORDINGS) as archive:
                archive.extractall(recordings, filter="data")
        (scripts / "template.py").write_text("import torch\n")
        with contextlib.closing(ForkServer(prepare(scripts / "template.py"), os.environ)) as fork_server:
            address = fork_server.ready()
            for case in cases:
                record(case, scripts, recordings / case.name, address)
                print(case.name, flush=True)
        pack(recordings, {scripts: "/cases", Path(sys.prefix): "/venv", Path(sys.base_prefix): "/python"})


if __name__ == "__main__":
    main()
