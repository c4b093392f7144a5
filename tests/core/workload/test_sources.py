"""A workload's own modules are found, also where its Python is newer than Paceline's."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from paceline.core.workload import sources
from support import MADE, write_script


@pytest.fixture
def python_3_12():
    for found in [*Path.home().glob(".pyenv/versions/3.12*/bin/python"), shutil.which("python3.12")]:
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return str(found)
    pytest.skip("no Python 3.12")


def test_newer_syntax_hides_neither_modules_nor_configuration(tmp_path, python_3_12):
    script = write_script(tmp_path, "import engine\ntype Batch = list\nprint(f'{open('run.yaml').read()}')")
    write_script(tmp_path, "def first[T](items: T):\n    from parts import layers", name="engine.py")
    (tmp_path / "parts").mkdir()
    for name in ("parts/layers.py", "run.yaml"):
        (tmp_path / name).touch()
    program = sources.frozen(replace(MADE, source=str(script), cwd=str(tmp_path), python=python_3_12))
    assert {Path(name).name for name in program.sources} == {"train.py", "engine.py", "layers.py", "run.yaml"}
