"""With no GPU, `gpu-check` can only be shown to run, to fail where it should, and to report that."""

import os
import subprocess
import sys
import textwrap

import pytest

import paceline as api
from paceline.commands.gpu_check import command as gpu_check
from paceline.commands.init import examples
from support import paceline

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.trains
def test_it_says_so_where_there_is_no_gpu(tmp_path):
    done = paceline("gpu-check", cwd=tmp_path, env=NO_GPU)
    assert done.returncode == 1 and "nothing was checked" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.trains
def test_each_fault_and_its_twin_train():
    names = [one for fault in gpu_check.FAULTS for one in (fault, f"{fault}:repaired")]
    command = [sys.executable, examples() / "experiments/gpu/faults.py", *names]
    lines = subprocess.check_output(command, text=True, env=os.environ | NO_GPU).splitlines()
    assert [name for name, ms in map(str.split, lines) if float(ms) > 0] == names


@pytest.mark.slow
def test_it_needs_no_ray_mlflow_or_optuna_and_reports_what_failed(tmp_path):
    absent = ("ray", "mlflow", "optuna", "matplotlib", "cloudpickle", "threadpoolctl", "pyarrow", "sklearn", "libcst")
    code = f"""
        import pathlib, sys
        sys.modules.update(dict.fromkeys({absent}))
        from paceline.commands import gpu_check
        gpu_check.check_all(pathlib.Path.cwd(), ["host_transfer"])
    """
    lacking = os.environ | NO_GPU | {"MLFLOW_TRACKING_URI": "absent://"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path, env=lacking, check=True)
    report = (tmp_path / "gpu-check.md").read_text().replace("\\", "")
    assert "| FAILED | a large model | The training failed or used no GPU" in report
    assert "| ok | device=cpu holds" in report and "torch 2." in report
    assert "| host_transfer | its twin is" in report and "| ok | host_transfer" not in report
    moved = tmp_path.rename(tmp_path.with_name(tmp_path.name + " elsewhere"))
    assert api.load("diagnose-faults-1", home=moved).account
