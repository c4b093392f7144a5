"""A workload as it was at a git commit. Only its trials see those files: the work tree is never touched."""

import os
from dataclasses import replace

from paceline.core.errors import UsageError
from paceline.core.workload import git, sources
from paceline.core.workload.program import Program

_MOST_BYTES = 256 << 20


def at(program: Program, revision: str) -> Program:
    """Files that git does not track, such as the data, stay as they are."""
    folder = str(sources.root_of(program))
    try:
        top = git.top_of(folder)
    except git.Refused as error:
        raise UsageError(f"--commits needs {program.name} to lie in a git repository ({error}).") from None
    try:
        commit = git.ask(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except git.Refused:
        raise UsageError(f"{top} has no commit {revision!r}. `git log --oneline` lists them.") from None
    # Plumbing, since `git diff` would write the index.
    differing = set(git.ask(top, "diff-index", "--name-only", "--no-renames", "-z", commit).split(b"\0")[:-1])
    entries = (entry.partition(b"\t") for entry in git.ask(top, "ls-tree", "-rlz", commit).split(b"\0")[:-1])
    listed = {name: facts.split() for facts, _, name in entries}
    script = program.source and os.fsencode(os.path.relpath(os.path.realpath(program.source), top))
    if script and script not in listed:
        raise UsageError(f"Commit {revision} has no {os.fsdecode(script)}. Give two commits that both have it.")
    if unlike := sorted(name for name in differing & listed.keys() if not listed[name][0].startswith(b"100")):
        raise UsageError(
            f"{os.fsdecode(unlike[0])} is a link or a submodule, and differs at {revision}. "
            "Check that commit out with `git worktree add`, and compare the two scripts."
        )
    if sum(int(listed[name][3]) for name in differing & listed.keys()) > _MOST_BYTES:
        raise UsageError(
            f"Over {_MOST_BYTES >> 20} MB of files differ at {revision}. "
            "Check it out with `git worktree add`, and compare the two scripts."
        )
    replaced = {
        os.path.join(top, os.fsdecode(name)): (
            git.ask(top, "cat-file", "--filters", f"{commit}:{os.fsdecode(name)}") if name in listed else None
        )
        for name in differing
    }
    return replace(program, replaced=replaced, commit=commit)
