"""A workload as it was at a git commit. Only its trials see those files: the work tree is never touched."""

import os
from dataclasses import replace
from typing import NamedTuple

from paceline.core.errors import UsageError
from paceline.core.workload import git, sources
from paceline.core.workload.program import Program

_MAX_REPLACED_MB = 256  # the files that differ are held in memory, and sent to every worker


class _TreeEntry(NamedTuple):
    mode: bytes
    size: bytes  # a dash for a submodule

    @property
    def is_regular_file(self) -> bool:
        return self.mode.startswith(b"100")


def at(program: Program, revision: str) -> Program:
    """Return the program with the files that differ at `revision`. Untracked files, such as the data, stay."""
    try:
        top = git.top_of(str(sources.root_of(program)))
    except git.GitError as error:
        raise UsageError(f"--commits needs {program.name} to lie in a git repository ({error}).") from None
    commit = _resolve(top, revision)
    tree = _list_tree(top, commit)
    if program.source:
        script = os.path.relpath(os.path.realpath(program.source), top)
        if script not in tree:
            raise UsageError(f"Commit {revision} has no {script}. Give two commits that both have it.")

    # `git diff` would write the index, which this plumbing command does not.
    differing = _split_records(git.ask(top, "diff-index", "--name-only", "--no-renames", "-z", commit))
    names = sorted(set(map(os.fsdecode, differing)))
    _check_replaceable({name: tree[name] for name in names if name in tree}, revision)
    replaced: dict[str, bytes | None] = {}
    for name in names:
        content = git.ask(top, "cat-file", "--filters", f"{commit}:{name}") if name in tree else None
        replaced[os.path.join(top, name)] = content
    return replace(program, replaced=replaced, commit=commit)


def _resolve(top: str, revision: str) -> str:
    try:
        return git.ask(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except git.GitError:
        raise UsageError(f"{top} has no commit {revision!r}. `git log --oneline` lists them.") from None


def _split_records(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def _list_tree(top: str, commit: str) -> dict[str, _TreeEntry]:
    tree = {}
    for record in _split_records(git.ask(top, "ls-tree", "-rlz", commit)):
        details, _, name = record.partition(b"\t")
        mode, _type, _hash, size = details.split()
        tree[os.fsdecode(name)] = _TreeEntry(mode, size)
    return tree


def _check_replaceable(entries: dict[str, _TreeEntry], revision: str) -> None:
    for name, entry in entries.items():
        if not entry.is_regular_file:
            raise UsageError(
                f"{name} is a link or a submodule, and differs at {revision}. "
                "Check that commit out with `git worktree add`, and compare the two scripts."
            )
    if sum(int(entry.size) for entry in entries.values()) > _MAX_REPLACED_MB * 2**20:
        raise UsageError(
            f"Over {_MAX_REPLACED_MB} MB of files differ at {revision}. "
            "Check it out with `git worktree add`, and compare the two scripts."
        )
