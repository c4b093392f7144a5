"""Patches that go out to git, patches that come in from people, and a workload at a commit."""

import difflib
import os
import shlex
import subprocess

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from paceline.core.errors import UsageError
from paceline.core.workload import commits, patch_files, sources, text_edits
from paceline.core.workload.prepare import prepare
from paceline.report import hints
from support import git

OLD = "a = 1\nb = 2\nc = 3\n"
NEW = "a = 1\nb = 20\nc = 3\n"
WITH_PASSWORD = OLD.replace("a = 1", "password = 'hunter2hunter2'")
PATCH = "".join(difflib.unified_diff(OLD.splitlines(True), NEW.splitlines(True), "a/train.py", "b/train.py"))
AWKWARD_PIECES = st.sampled_from([b"a\n", b"b\r\n", b"\xe4\n", b"\x0c\n", b"\n", b"c\r", b"-- d"])
AWKWARD_CONTENTS = st.lists(AWKWARD_PIECES, min_size=1).map(b"".join)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path / "project"
    path.mkdir()
    (path / "train.py").write_text(OLD)
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def repository(folder):
    """The folder with two commits, of which the second adds later.py, and with an uncommitted change."""
    git(folder, "init")
    for name in ("train.py", "later.py"):
        (folder / name).write_text(OLD)
        git(folder, "add", name)
        git(folder, "commit", "-m", name)
    (folder / "train.py").write_text(NEW)
    return folder


def diff_for(program, file, after):
    before = file.read_bytes() if file.exists() else b""
    return text_edits.diff(program, text_edits.between(str(file), before, after))


def apply_as_printed(folder, diff):
    patch = folder.parent / "made.patch"
    patch.write_bytes(diff.text.encode("latin-1"))
    subprocess.run(shlex.split(hints.to_apply(diff, str(patch))), check=True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(AWKWARD_CONTENTS, AWKWARD_CONTENTS)
def test_git_turns_any_bytes_into_the_patched_ones(folder, before, after):
    assume(before != after)
    file = folder / "data.py"
    file.write_bytes(before)
    apply_as_printed(folder, diff_for(prepare("train.py"), file, after))
    assert file.read_bytes() == after


@pytest.mark.parametrize("name", ["train.py", "new/a b.py", 'gr"öße.py', "../outside.py"])
@pytest.mark.parametrize("repository_top", [None, ".", ".."])
def test_the_printed_command_applies_it_inside_a_repository_or_not(folder, name, repository_top):
    if repository_top:
        git(folder / repository_top, "init")
    apply_as_printed(folder, diff_for(prepare("train.py"), folder / name, NEW.encode()))
    assert (folder / name).read_text() == NEW


def test_a_password_beside_the_change_is_left_out_of_the_patch(folder):
    file = folder / "train.py"
    file.write_text(WITH_PASSWORD)
    after = WITH_PASSWORD.replace("b = 2", "b = 20")
    diff = diff_for(sources.frozen(prepare("train.py")), file, after.encode())
    apply_as_printed(folder, diff)
    assert file.read_text() == after
    assert "hunter2" not in diff.text


def test_a_change_of_a_line_with_a_password_has_no_diff(folder):
    file = folder / "train.py"
    file.write_text(WITH_PASSWORD)
    assert diff_for(sources.frozen(prepare("train.py")), file, NEW.encode()) is None


SAVED_PATCHES = {
    "plain": PATCH.encode(),
    "byte order mark": PATCH.encode("utf-8-sig"),
    "PowerShell": PATCH.replace("\n", "\r\n").encode("utf-16"),
    "no final line end": PATCH.rstrip().encode(),
    "miscounted": PATCH.replace("-1,3 +1,3", "-7,9 +7,2").encode(),
    "no prefixes": PATCH.replace("a/", "").replace("b/", "").encode(),
    "from the repository's top": PATCH.replace("a/", "a/project/").replace("b/", "b/project/").encode(),
    "with prose": f"Here is the patch:\n\n{PATCH}".encode(),
}


@pytest.mark.parametrize("saved", SAVED_PATCHES.values(), ids=SAVED_PATCHES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_patch_as_people_save_it_is_read_alike(folder, saved, line_end):
    git(folder.parent, "init")
    (folder / "train.py").write_bytes(OLD.replace("\n", line_end).encode())
    (folder / "idea.patch").write_bytes(saved)
    program = prepare("train.py")
    after = text_edits.edited_files(program, patch_files.read(program, "idea.patch"))
    assert after == {str(folder / "train.py"): NEW.replace("\n", line_end).encode()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PATCH.replace("b = 2\n", "z = 9\n"), r"does not apply \(patch failed: train.py:1\)"),
        ("make it faster", "does not apply .No valid patches"),
        (PATCH.replace("train.py", "../train.py"), "outside the folder"),
        ("--- a/train.py\n+++ /dev/null\n@@ -1,3 +0,0 @@\n-a = 1\n-b = 2\n-c = 3\n", "may not remove"),
        ("x" * (1 << 21), "over 1 MB"),
    ],
    ids=["stale", "prose", "outside", "removal", "too large"],
)
def test_a_patch_that_cannot_be_used_says_why_and_alters_nothing(folder, content, message):
    (folder / "idea.patch").write_text(content)
    with pytest.raises(UsageError, match=message):
        patch_files.read(prepare("train.py"), "idea.patch")
    assert (folder / "train.py").read_text() == OLD


def test_a_commit_gives_its_own_files_and_hides_later_ones(repository):
    replaced = commits.at(prepare("train.py"), "HEAD~1").replaced
    assert replaced == {str(repository / "train.py"): OLD.encode(), str(repository / "later.py"): None}


def test_reading_a_commit_leaves_the_index_alone(repository):
    modified_ns = os.stat(".git/index").st_mtime_ns
    commits.at(prepare("train.py"), "HEAD~1")
    assert os.stat(".git/index").st_mtime_ns == modified_ns


def test_a_commit_needs_a_repository(folder):
    with pytest.raises(UsageError, match="git repository"):
        commits.at(prepare("train.py"), "HEAD")


def test_an_option_of_git_is_no_commit(repository):
    with pytest.raises(UsageError, match="has no commit '--all'"):
        commits.at(prepare("train.py"), "--all")
