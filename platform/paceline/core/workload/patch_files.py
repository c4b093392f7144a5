"""Read a person's or an agent's patch, by having git apply it to copies of the files that it names."""

import codecs
import contextlib
import itertools
import os
import tempfile
from pathlib import Path

from paceline.core.change import TextEdit
from paceline.core.errors import UsageError
from paceline.core.workload import git, sources
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.program import Program

_LARGEST_BYTES = 1 << 20
# Mail, editors and language models all miscount lines and alter white space.
_LENIENT = ("apply", "--recount", "--ignore-whitespace", "--whitespace=nowarn")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            raw = file.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the patch {path}: {error.strerror}.") from None
    if len(raw) > _LARGEST_BYTES:
        raise UsageError(f"{path} is over 1 MB, which is the most that a patch may have.")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves `git diff > FILE`
        raw = raw.decode("utf-16", errors="replace").encode()
    return raw.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n") + b"\n"


def _with_ends_of(before: bytes, after: bytes) -> bytes:
    return after.replace(b"\n", b"\r\n") if b"\r\n" in before else after


def _applied(program: Program, patch: bytes, root: str, *options: str) -> list[TextEdit]:
    with tempfile.TemporaryDirectory() as scratch:
        own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        own |= {"GIT_CEILING_DIRECTORIES": os.path.dirname(scratch), "GIT_CONFIG_GLOBAL": os.devnull}
        names = set()
        for way in ([], ["--reverse"]):  # a file that is renamed has two
            listed = git.ask(scratch, *_LENIENT, *options, *way, "--numstat", "-z", given=patch, environment=own)
            names |= {os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listed.split(b"\0")[:-1]}
        if outside := [name for name in names if os.path.isabs(name) or ".." in Path(name).parts]:
            raise git.Refused(f"{outside[0]} lies outside the folder")
        files = {Path(scratch, name): os.path.join(root, name) for name in sorted(names)}
        before = {file: splicing.content_of(program, file) for file in files.values()}
        for copy, file in files.items():
            if os.path.isfile(file):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(before[file].replace(b"\r\n", b"\n"))
        git.ask(scratch, *_LENIENT, *options, given=patch, environment=own)
        if gone := [file for copy, file in files.items() if os.path.isfile(file) and not copy.is_file()]:
            raise UsageError(f"A patch may not remove or rename a file, as with {gone[0]}. Leave that part out.")
        after = {file: _with_ends_of(before[file], copy.read_bytes()) for copy, file in files.items() if copy.is_file()}
    return [one for file in after for one in splicing.between(file, before[file], after[file])]


def read(program: Program, path: str) -> tuple[TextEdit, ...]:
    """Its paths may start at the working folder, the script's folder or the top of the repository."""
    patch, roots, refusals = _read(path), [program.cwd, str(sources.root_of(program))], []
    with contextlib.suppress(git.Refused):
        roots.append(git.top_of(roots[1]))
    for root, options in itertools.product(dict.fromkeys(roots), (["-p1"], ["-p0"], ["-p1", "--unidiff-zero"])):
        try:
            text_edits = _applied(program, patch, root, *options)
        except git.Refused as error:
            refusals.append(str(error))
            continue
        if not text_edits:
            raise UsageError(f"{path} changes nothing.")
        if splicing.diff(program, text_edits) is None:
            raise UsageError(
                f"A line that {path} changes holds what looks like a password or key, which is never stored. "
                "Leave that line alone, or first move the literal to a line of its own."
            )
        return tuple(text_edits)
    why = next((one for one in refusals if "patch failed" in one), refusals[0])
    raise UsageError(
        f"{path} does not apply ({why}). Make it from the files as they are now, with `git diff` or `diff -u`, "
        "and keep the edit itself out of them."
    )
