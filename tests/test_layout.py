"""Rules for the source as a whole: its root, its class names, and what its entry points import."""

import ast
import subprocess
import sys
from collections import defaultdict

import pytest

from support import ROOT

SOURCE_ROOT = ROOT / "platform"


def packages_loaded_by(statement):
    code = f"import sys; {statement}; print(*{{name.partition('.')[0] for name in sys.modules}})"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(process.stdout.split())


def test_the_source_root_does_not_hide_the_standard_platform_module():
    assert [path.name for path in SOURCE_ROOT.iterdir() if not path.name.startswith(".")] == ["paceline"]


def test_no_two_public_classes_share_a_name():
    files_by_name = defaultdict(list)
    for path in SOURCE_ROOT.rglob("*.py"):
        relative_path = path.relative_to(SOURCE_ROOT)
        if "examples" in relative_path.parts:  # a rule's examples stand for users' scripts
            continue
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files_by_name[node.name].append(str(relative_path))
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}


def test_measuring_and_analysing_need_no_ray_mlflow_or_optuna():
    statement = "import paceline.cluster.runner.trial, paceline.commands.run.foreground, paceline.commands.run.result"
    assert not packages_loaded_by(statement) & {"ray", "mlflow", "optuna", "torch"}


@pytest.mark.parametrize("module", ["cli", "probe.launch.main", "commands.run.command", "commands.attach.command"])
def test_nothing_heavy_loads_before_the_script_starts(module):
    assert not packages_loaded_by(f"import paceline.{module}") & {"numpy", "pandas", "torch", "ray", "mlflow"}
