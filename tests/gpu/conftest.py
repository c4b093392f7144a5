"""These tests run the CUDA build of torch on the simulated GPU. No figure in them is a measurement."""

import subprocess
from pathlib import Path

import pytest

import simulated_gpu
from paceline.cluster.runner.fork_server import ForkServer
from paceline.core.workload.prepare import Workload, prepare
from support import Machine, read, write_script


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker("slow")
            item.add_marker(pytest.mark.skipif(not simulated_gpu.IS_BUILT, reason="run `make simulated-gpu`"))


@pytest.fixture(scope="package")
def machine(tmp_path_factory):
    """A simulated machine with two cards, which compute real values."""
    folder = tmp_path_factory.mktemp("gpus")
    python = str(simulated_gpu.CUDA_BIN / "python")
    environment = simulated_gpu.environment(folder, "fast,fast", values=True)
    script = write_script(folder, "import torch")
    server = ForkServer(prepare(Workload(script=script, python=python)), environment)
    yield Machine(python, environment, server.ready())
    server.close()


@pytest.fixture
def shell(tmp_path, tmp_path_factory):
    """Run a command as a user would, on a machine with the given cards. It has to succeed."""
    folder = tmp_path_factory.mktemp("gpus")

    def run(*words, **machine):
        environment = simulated_gpu.environment(folder, **machine)
        done = subprocess.run([*map(str, words)], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def study(shell, tmp_path):
    """Run a command of Paceline's, and return its JSON."""

    def run(command, *words, **machine):
        shell("paceline", command, "--json", "out.json", *words, **machine)
        return read(tmp_path / "out.json")

    return run
