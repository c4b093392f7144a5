"""Patches that go out to git, patches that come in from people, and a workload at a commit."""

import difflib
import os
import shlex
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paceline.core.errors import UsageError
from paceline.core.workload import commits, patch_files, sources
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.prepare import prepare
from paceline.report import hints
from support import git

OLD, NEW = "a = 1\nb = 2\nc = 3\n", "a = 1\nb = 20\nc = 3\n"
PATCH = "".join(difflib.unified_diff(OLD.splitlines(True), NEW.splitlines(True), "a/train.py", "b/train.py"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (path := tmp_path / "project").mkdir()
    (path / "train.py").write_text(OLD)
    monkeypatch.chdir(path)
    return path


def applied(folder, program, file, after):
    diff = splicing.diff(program, splicing.between(str(file), file.read_bytes() if file.exists() else b"", after))
    (patch := folder.parent / "made.patch").write_bytes(diff.text.encode("latin-1"))
    subprocess.run(shlex.split(hints.to_apply(diff, str(patch))), check=True)
    return diff, file.read_bytes()


CONTENTS = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\xe4\n", b"\x0c\n", b"\n", b"c\r", b"-- d"]), min_size=1).map(
    b"".join
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(CONTENTS, CONTENTS)
def test_git_turns_any_bytes_into_the_patched_ones(folder, before, after):
    (file := folder / "data.py").write_bytes(before)
    assert before == after or applied(folder, prepare("train.py"), file, after)[1] == after


@pytest.mark.parametrize("name", ["train.py", "new/a b.py", 'gr"öße.py', "../outside.py"])
@pytest.mark.parametrize("repository", [None, ".", ".."])
def test_the_printed_command_applies_it_inside_a_repository_or_not(folder, name, repository):
    if repository:
        git(folder / repository, "init")
    assert applied(folder, prepare("train.py"), folder / name, NEW.encode())[1] == NEW.encode()


def test_a_password_beside_the_change_is_left_out_of_the_patch_and_one_in_it_is_refused(folder):
    (file := folder / "train.py").write_text(OLD.replace("a = 1", "password = 'hunter2hunter2'"))
    program, after = sources.frozen(prepare("train.py")), file.read_bytes().replace(b"b = 2", b"b = 20")
    assert splicing.diff(program, splicing.between(str(file), file.read_bytes(), NEW.encode())) is None
    diff, content = applied(folder, program, file, after)
    assert content == after and "hunter2" not in diff.text


@pytest.mark.parametrize(
    "saved",
    [
        PATCH.encode(),
        PATCH.encode("utf-8-sig"),
        PATCH.replace("\n", "\r\n").encode("utf-16"),
        PATCH.rstrip().encode(),
        PATCH.replace("-1,3 +1,3", "-7,9 +7,2").encode(),
        PATCH.replace("a/", "").replace("b/", "").encode(),
        PATCH.replace("a/", "a/project/").replace("b/", "b/project/").encode(),
        f"Here is the patch:\n\n{PATCH}".encode(),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_patch_as_people_save_it_is_read_alike(folder, saved, end):
    git(folder.parent, "init")
    (folder / "train.py").write_bytes(OLD.replace("\n", end).encode())
    (folder / "idea.patch").write_bytes(saved)
    program = prepare("train.py")
    after = splicing.spliced(program, patch_files.read(program, "idea.patch"))
    assert after == {str(folder / "train.py"): NEW.replace("\n", end).encode()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PATCH.replace("b = 2\n", "z = 9\n"), r"does not apply \(patch failed: train.py:1\)"),
        ("make it faster", "does not apply .No valid patches"),
        (PATCH.replace("train.py", "../train.py"), "outside the folder"),
        ("--- a/train.py\n+++ /dev/null\n@@ -1,3 +0,0 @@\n-a = 1\n-b = 2\n-c = 3\n", "may not remove"),
        ("x" * (1 << 21), "over 1 MB"),
    ],
    ids=range(5),
)
def test_a_patch_that_cannot_be_used_says_why_and_alters_nothing(folder, content, message):
    (folder / "idea.patch").write_text(content)
    with pytest.raises(UsageError, match=message):
        patch_files.read(prepare("train.py"), "idea.patch")
    assert (folder / "train.py").read_text() == OLD


def test_a_commit_gives_its_own_files_and_hides_later_ones(folder):
    with pytest.raises(UsageError, match="git repository"):
        commits.at(prepare("train.py"), "HEAD")
    git(folder, "init")
    for name in ("train.py", "later.py"):
        (folder / name).write_text(OLD)
        git(folder, "add", name)
        git(folder, "commit", "-m", name)
    (folder / "train.py").write_text(NEW)
    index = os.stat(".git/index").st_mtime_ns
    found = commits.at(prepare("train.py"), "HEAD~1").replaced
    assert found == {str(folder / "train.py"): OLD.encode(), str(folder / "later.py"): None}
    assert os.stat(".git/index").st_mtime_ns == index
    with pytest.raises(UsageError, match="has no commit '--all'"):
        commits.at(prepare("train.py"), "--all")
