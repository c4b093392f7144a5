"""A suggested command, typed as it is printed, names the workload that was measured."""

import shlex
import sys
from types import SimpleNamespace

import pytest

from paceline import Conditions, Workload
from paceline.cli import parse
from paceline.core.workload.prepare import prepare
from paceline.report import hints
from support import made_study, write_script

ARGS = ["--name", "it's a $name", "--steps", "3", "--"]


@pytest.mark.parametrize("target", [{"script": "my src/train.py"}, {"module": "pack.train"}])
def test_it_keeps_the_folder_the_home_the_interpreter_the_conditions_and_the_arguments(tmp_path, monkeypatch, target):
    (tmp_path / "my src").mkdir()
    (tmp_path / "python").symlink_to(sys.executable)
    write_script(tmp_path / "my src", "")
    monkeypatch.chdir(tmp_path)
    program = prepare(Workload(**target, args=ARGS, python="./python", conditions=Conditions(cores=1)))
    study = made_study("a home", "run", program=program)
    monkeypatch.chdir("/")
    cd, folder, _, _, *words = shlex.split(hints.on_workload("diagnose", study, "--from", study.name))
    given = SimpleNamespace(**parse(words).params)
    assert (cd, folder, given.home, given.from_run) == ("cd", str(tmp_path), "a home", study.name)
    assert (given.script, given.module, given.script_args) == (*target.values(), "module" in target, ARGS)
    assert (given.python, given.impose) == (str(tmp_path / "python"), ["cores=1"])


def test_another_name_for_this_interpreter_is_left_out(tmp_path, monkeypatch):
    for name in ("python", "python3"):
        (tmp_path / name).symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python3"))
    study = made_study(tmp_path, "run", program=prepare(write_script(tmp_path, "")))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert "--python" not in hints.on_workload("fix", study)


def test_resuming_keeps_the_home_and_the_cluster(tmp_path):
    study = made_study(tmp_path, "tune", {"address": "10.0.0.1:6379"})
    given = SimpleNamespace(**parse(shlex.split(hints.on_study("resume", study))[1:]).params)
    assert (given.home, given.address, given.study) == (str(tmp_path), "10.0.0.1:6379", study.name)
