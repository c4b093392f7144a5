"""A function that an earlier release pickled still loads, though the modules that it names have moved."""

import lzma
import sys
import tarfile

import pytest

import paceline
from paceline.core.workload.pickling import pickle_function
from paceline.core.workload.unpickling import unpickle_function
from support import ROOT

STORED = ROOT / "tests" / "stored"


@pytest.fixture(params=["76d0ad7", "57b35e8"])
def release(request):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the stored functions hold the bytecode of Python 3.11")
    return request.param


def stored_function(release, name):
    return unpickle_function(lzma.decompress((STORED / "functions" / f"{release}-{name}.pickle.xz").read_bytes()))


def test_every_public_name_is_the_current_object(release):
    public = stored_function(release, "use_public_names")(steps=0)["public"]
    assert {"step", "UsageError", "Workload", "Conditions", "Result", "diagnose"} <= public.keys()
    assert public == {name: getattr(paceline, name) for name in public}


def test_a_workload_keeps_its_fields(release):
    workload = stored_function(release, "use_public_names")(steps=0)["workload"]
    assert workload == paceline.Workload(script="train.py", conditions=paceline.Conditions(neighbours=1))


def test_an_error_is_of_the_current_class(release):
    error = stored_function(release, "use_public_names")(steps=0)["error"]
    assert isinstance(error, paceline.UsageError)


def test_a_result_is_read_again_from_its_study(release, tmp_path, monkeypatch):
    with tarfile.open(STORED / release / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    load = paceline.load
    monkeypatch.setattr(paceline, "load", lambda folder: load(folder.name, home=tmp_path / "home"))
    result = stored_function(release, "use_result")()
    assert result.to_dict() == load("diagnose-train-1", home=tmp_path / "home").to_dict()


def test_an_internal_name_that_is_gone_is_refused_by_name():
    with pytest.raises(Exception, match=r"refers to paceline\.gone\.helper"):
        unpickle_function(b"cpaceline.gone\nhelper\n.")


def test_a_missing_module_of_the_users_is_not_hidden():
    with pytest.raises(ModuleNotFoundError, match="no_such_module"):
        unpickle_function(b"ccloudpickle.cloudpickle\nsubimport\n(Vno_such_module\ntR.")


def test_a_function_keeps_the_name_of_its_file():
    function = unpickle_function(pickle_function(lambda: None, "train"))
    assert function.__code__.co_filename == __file__
