"""What runs on a Ray worker."""

from __future__ import annotations

import io
import os
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

import ray

from paceline.probe.spec import THREAD_VARIABLES
from paceline.runner.request import Request
from paceline.runner.trial import run_trial
from paceline.runner.warm import Template, Warm
from paceline.workload import Program

# What shapes a run's speed follows the user to another machine; paths and secrets do not.
_TRAVELLING = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "PYTORCH_", "MALLOC_")


def travelling(environment: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in environment.items() if k.startswith(_TRAVELLING) or k in THREAD_VARIABLES}


def _on_this_node(environment: Mapping[str, str], *, whole: bool) -> dict[str, str]:
    """The user's environment, not the worker's: Ray's own OMP_NUM_THREADS would hide thread faults."""
    if whole:
        return dict(environment)
    return {**{k: v for k, v in os.environ.items() if k not in THREAD_VARIABLES}, **environment}


class Keeper:
    """An actor that keeps a template alive on a node of a joined cluster."""

    def __init__(self, program: Program, environment: dict[str, str]) -> None:
        self._template = Template(program, _on_this_node(environment, whole=False))

    def ready(self) -> Warm | None:
        return self._template.ready()

    def close(self) -> None:
        self._template.close()


def run_block(
    runs: list[tuple[Request, str]], environment: dict[str, str], warm: Warm | None, private: bool
) -> bytes | None:
    """Run one after another. On a joined cluster the recordings go back as an archive."""
    environment = _on_this_node(environment, whole=private)
    if ray.get_gpu_ids():
        environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if private:
        for request, folder in runs:
            run_trial(request, Path(folder), environment, warm)
        return None
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=packed, mode="w") as archive:
        for request, folder in runs:
            here = Path(scratch, Path(folder).name)
            run_trial(request, here, environment, warm)
            archive.add(here, here.name)
    return packed.getvalue()
