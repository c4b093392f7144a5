"""What was released keeps working: the names that programs use, and what users have stored."""

import inspect
import tarfile

import pytest

import paceline
from paceline.commands.options import SharedOptions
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


@pytest.fixture(scope="module", params=["run", "retrain", "diagnose", "tune", "compare"])
def study_name(request):
    return f"{request.param}-train-1"


@pytest.fixture(scope="module")
def stored(home, study_name):
    """The result as it was stored."""
    return read(home / "studies" / study_name / "result.json")


@pytest.fixture(scope="module")
def result(home, study_name):
    """The result as it is read from the recordings."""
    return paceline.load(study_name, home=home)


def test_a_stored_study_has_every_field_that_it_had(stored, result):
    assert fields(stored) - {".version", ".text", ".status"} <= fields(result.to_dict())


def test_a_stored_study_keeps_its_conclusions(stored, result):
    names = ("steps", "runs", "shape", "settings", "best")
    document = result.to_dict()
    assert {name: document.get(name) for name in names} == {name: stored.get(name) for name in names}


def test_a_stored_study_keeps_its_causes(stored, result):
    causes = {finding["cause"] for finding in result.to_dict()["findings"]}
    assert causes == {finding["cause"] for finding in stored["findings"]}


def test_a_stored_study_has_all_its_steps(stored, result):
    assert len(result.timeline) >= stored["steps"]


def test_a_stored_study_has_a_report(result):
    assert "train.py" in result.to_html()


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
    assert SharedOptions.__annotations__.keys() >= SHARED
