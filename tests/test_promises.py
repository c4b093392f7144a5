"""What was released keeps working: the names that programs use, and what users have stored."""

import inspect
import tarfile

import pytest

import paceline
from paceline.commands.options import Shared
from paceline.rules import parsing
from support import ROOT, fields, read

SHARED = {"settings", "steps", "budget", "home", "address", "max_memory", "hang_after", "quiet"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One study of each command, in format version 1. Never write this archive anew: add another."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(ROOT / "tests" / "stored" / "version-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("command", ["run", "retrain", "diagnose", "tune", "compare"])
def test_a_stored_study_opens_whole_with_every_field_it_had(home, command):
    stored = read(home / "studies" / f"{command}-train-1" / "result.json")
    result = paceline.load(f"{command}-train-1", home=home)
    now = result.to_dict()
    assert fields(stored) - {".version", ".text", ".status"} <= fields(now)
    for name in ("steps", "runs", "shape", "settings", "best"):
        assert now.get(name) == stored.get(name)
    assert {one["cause"] for one in now["findings"]} == {one["cause"] for one in stored["findings"]}
    assert len(result.timeline) >= stored["steps"] and "train.py" in result.to_html()


def test_a_stored_settings_file_is_read(home):
    assert parsing.parse(home / "studies" / "tune-train-1" / "settings.toml") == {"dedupe_hooks": True}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("run", set()),
        ("retrain", {"times", "repeats", "name"}),
        ("diagnose", {"from_run"}),
        ("tune", {"trials", "space", "same_result", "times", "storage", "name"}),
        ("fix", {"patches", "from_run", "same_result"}),
        ("compare", {"vary", "commits", "repeats", "fail_if_slower", "name"}),
        ("resume", {"study", "home", "address", "budget", "trials", "storage", "quiet"}),
        ("load", {"study", "home"}),
        ("step", {"samples", "loss"}),
        ("Workload", {"script", "module", "function", "args", "python", "conditions"}),
        ("Conditions", {"cores", "from_step", "neighbours", "neighbour_seconds", "cold_files"}),
    ],
)
def test_a_public_function_keeps_its_keywords(name, keywords):
    assert keywords <= inspect.signature(getattr(paceline, name)).parameters.keys()


def test_the_shared_options_stay():
    assert Shared.__annotations__.keys() >= SHARED
