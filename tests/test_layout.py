import subprocess
import sys

import pytest

from support import ROOT


def loaded_by(statement):
    code = f"import sys; {statement}; print(*{{name.partition('.')[0] for name in sys.modules}})"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_the_source_root_does_not_hide_the_standard_platform_module():
    assert [path.name for path in (ROOT / "platform").iterdir() if not path.name.startswith(".")] == ["paceline"]


def test_measuring_and_analysing_need_no_ray_mlflow_or_optuna():
    statement = "import paceline.cluster.runner.trial, paceline.commands.run.foreground, paceline.commands.run.result"
    assert not loaded_by(statement) & {"ray", "mlflow", "optuna", "torch"}


@pytest.mark.parametrize("module", ["cli", "probe.launch.main", "commands.run.command", "commands.attach.command"])
def test_nothing_heavy_loads_before_the_script_starts(module):
    assert not loaded_by(f"import paceline.{module}") & {"numpy", "pandas", "torch", "ray", "mlflow"}
