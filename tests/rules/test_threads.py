"""Which thread pool is blamed when threads queue for cores."""

import numpy as np
import pandas as pd

from paceline.analysis.evidence import Evidence
from paceline.rules.cause import all_causes
from paceline.storage.recording.recording import Recording
from support import synthetic_recording


def hypotheses(folder, torch_threads, cpu_cores):
    """The hypotheses on a run with two cores whose threads queue, and whose BLAS has a pool of eight."""
    site = ["train.py", 3, "<module>", f"torch.set_num_threads({torch_threads})"]
    events = [
        {"kind": "process", "pools": [{"library": "openblas", "threads": 8}]},
        {"kind": "gauge", "cause": "thread_oversubscription", "step": 1, "threads": torch_threads, "site": site},
    ]
    synthetic_recording(folder, {"forward": np.full(300, 0.01)}, events)
    readings = {"cpu_cores": cpu_cores, "run_queue_cores": 0.4, "allowed_cpus": 2, "paceline_cores": 0}
    pd.DataFrame({"time": np.arange(1.1, 4, 0.25), **readings}).to_csv(folder / "hardware.csv", index=False)
    return all_causes()["thread_oversubscription"].suspect(Evidence(Recording(folder)))


def test_torchs_own_pool_is_blamed_on_the_line_that_sized_it(tmp_path):
    (found,) = hypotheses(tmp_path, torch_threads=4, cpu_cores=2)
    assert found.where.line == 3
    assert "torch.set_num_threads(2)" in found.fix


def test_another_librarys_pool_is_named_and_not_blamed_on_torchs_setting(tmp_path):
    (found,) = hypotheses(tmp_path, torch_threads=1, cpu_cores=2)
    assert "8 compute threads of openblas" in found.summary
    assert found.where is None
    assert "torch.set" not in found.fix


def test_a_pool_that_does_no_work_is_no_suspect(tmp_path):
    assert not hypotheses(tmp_path, torch_threads=1, cpu_cores=0.6)
