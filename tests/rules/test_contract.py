"""What every cause has to keep to."""

import ast
import graphlib
import re
import subprocess
import sys

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.core.catalog import RULES_FOLDER
from paceline.rules.cause import all_causes
from paceline.rules.detection import other_causes
from paceline.rules.outside import outside_causes
from paceline.rules.setting import all_settings
from support import ROOT, machine_noise, synthetic_recording

sys.path.insert(0, str(ROOT / "docs"))
import generate_causes

CAUSES = all_causes()


def healthy(folder, steps):
    """The evidence of a steady training on a CPU, with step times and nothing else."""
    noise = machine_noise(np.random.default_rng(0), steps)
    return Evidence(synthetic_recording(folder, {"forward": noise, "backward": noise}))


def strings_in(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def test_titles_are_distinct():
    assert len({cause.title for cause in CAUSES.values()}) == len(CAUSES)


@pytest.mark.parametrize("name", CAUSES)
def test_it_lies_within_other_causes_that_exist(name):
    assert set(CAUSES[name].within) <= CAUSES.keys() - {name}


def test_no_cause_lies_within_itself_by_way_of_others():
    graphlib.TopologicalSorter({name: cause.within for name, cause in CAUSES.items()}).prepare()


@pytest.mark.parametrize("causes", [CAUSES, outside_causes()], ids=["trials", "attach"])
def test_there_is_one_catch_all(causes):
    assert sum(cause.catch_all for cause in causes.values()) == 1


def test_attach_reports_only_causes_that_trials_know():
    assert outside_causes().keys() <= CAUSES.keys()


def test_what_attach_loads_of_the_rules_is_light():
    code = "import sys; from paceline.rules.outside import outside_causes; outside_causes(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "torch"} & set(loaded)


@pytest.mark.parametrize("module", ["cause", "detection", "finding", "outside", "ranking"])
def test_the_shared_code_names_no_cause(module):
    assert not strings_in(RULES_FOLDER / f"{module}.py") & CAUSES.keys()


@pytest.mark.parametrize("steps", [1, 2, 13, 2000])
def test_no_cause_is_suspected_in_a_healthy_recording(tmp_path, steps):
    evidence = healthy(tmp_path, steps)
    assert [name for name, cause in CAUSES.items() if cause.suspect(evidence)] == []


@pytest.mark.parametrize("name", [name for name, cause in CAUSES.items() if cause.needs_gpu])
def test_a_cause_on_a_gpu_is_not_called_absent_from_a_cpu_training(tmp_path, name):
    reasons = other_causes([], healthy(tmp_path, 200))
    assert reasons.get(name, "not listed") is not None


@pytest.mark.parametrize("name", [name for name, cause in CAUSES.items() if cause.instrument and not cause.needs_gpu])
def test_a_cause_whose_instrument_failed_is_not_called_absent(tmp_path, name, monkeypatch):
    evidence = healthy(tmp_path, 200)
    monkeypatch.setattr(evidence.recording, "has_failed", lambda *names: CAUSES[name].instrument.name in names)
    assert other_causes([], evidence).get(name, "not listed") is not None


@pytest.mark.parametrize("name", CAUSES)
def test_its_docstring_gives_its_evidence_experiment_and_fix(name):
    assert {"Evidence", "Experiment", "Fix"} <= generate_causes.fields_of(name).keys()


@pytest.mark.parametrize("name", CAUSES)
def test_its_docstring_names_only_settings_that_exist(name):
    named = set(re.findall(r"`(\w+_\w+)[=`]", generate_causes.fields_of(name)["Experiment"]))
    assert named <= all_settings().keys()


def test_the_page_of_causes_is_up_to_date():
    stored = generate_causes.PAGE.read_text(encoding="utf-8")
    assert stored == generate_causes.page(), "run: python docs/generate_causes.py"
