"""Causes on a GPU, from made-up recordings and traces. tests/gpu has those from real ones."""

import numpy as np
import pandas as pd
import pytest

from paceline.analysis.evidence import Evidence
from paceline.analysis.gpu import gpu_use
from paceline.rules.cause import all_causes
from paceline.storage.recording.recording import Recording
from support import PRELUDE, SGD, synthetic_recording, write_info
from timelines import Trace


def test_a_cpu_training_reports_no_gpu_figures_rather_than_zeros(record):
    recording = record(PRELUDE, SGD, "for _ in range(20): update(optimizer)")
    assert gpu_use(recording) is None
    assert "gpu_busy_ms" not in recording.step_table
    assert all_causes()["host_sync"].unmeasured(Evidence(recording))


def hot_recording(folder, uuid, watts=None, **columns):
    """A run whose speed falls off a cliff half-way, when NVML's second device drops its clock."""
    synthetic_recording(
        folder, {"forward": np.r_[np.full(500, 0.01), np.full(500, 0.04)]}, [{"kind": "gpu", "uuid": uuid}]
    )
    gpus = [
        {
            "index": n,
            "name": "Fake",
            "uuid": f"GPU-{name}",
            "power_limit_watts": watts,
            "default_power_limit_watts": 350,
        }
        for n, name in enumerate(["cool", "hot"])
    ]
    write_info(folder, machine={"gpus": gpus})
    times = np.arange(1.1, 26, 0.25)
    readings = {"gpu_0_clock_mhz": 1800, "gpu_0_throttle_reasons": 4, "gpu_1_clock_mhz": np.where(times > 6, 450, 1800)}
    readings |= {"gpu_1_throttle_reasons": np.where(times > 6, 0x20, 0), "paceline_cores": 0}
    pd.DataFrame({"time": times, **readings | columns}).to_csv(folder / "hardware.csv", index=False)
    return Evidence(Recording(folder))


def test_throttling_is_reported_with_its_clocks_and_reason(tmp_path):
    (found,) = all_causes()["gpu_throttling"].suspect(hot_recording(tmp_path, "hot"))
    assert "450 MHz against 1,800" in found.summary
    assert "heat" in found.summary
    assert found.explains


def test_throttling_is_read_only_from_the_device_with_the_runs_uuid(tmp_path):
    assert not all_causes()["gpu_throttling"].suspect(hot_recording(tmp_path, "cool"))


def test_throttling_is_not_measured_where_nvml_gives_no_reasons(tmp_path):
    cause = all_causes()["gpu_throttling"]
    evidence = hot_recording(tmp_path, "hot", gpu_1_throttle_reasons=np.nan)
    assert not cause.suspect(evidence)
    assert "NVML" in cause.unmeasured(evidence)


def test_allocator_retries_are_memory_pressure(tmp_path):
    def reading(retries):
        gpu = {"allocated_bytes": 2**30, "reserved_bytes": 2**33, "retries": retries}
        return {"kind": "gauge", "cause": "memory_pressure", "step": retries, "gpu": gpu}

    evidence = Evidence(synthetic_recording(tmp_path, {"forward": np.full(99, 0.01)}, map(reading, (0, 20, 50))))
    (found,) = all_causes()["memory_pressure"].suspect(evidence)
    assert "retry 50 times" in found.summary
    assert found.interventions[0].change == {"release_memory": True}


@pytest.mark.parametrize(("watts", "findings"), [(350, 0), (None, 0), (150, 1)])
def test_a_card_at_its_design_power_is_not_throttled(tmp_path, watts, findings):
    evidence = hot_recording(tmp_path, "hot", watts, gpu_1_throttle_reasons=4)
    assert len(all_causes()["gpu_throttling"].suspect(evidence)) == findings


@pytest.mark.parametrize(
    ("step", "cause", "changes"),
    [
        (("aten::to", "Memcpy HtoD (Pageable -> Device)", 4000), "host_transfer", ["keep_pinned=true"]),
        (("aten::mm", "ampere_sgemm", 4000), "full_precision", ["tf32=true", "dtype=bfloat16"]),
        (("aten::conv2d", "nchwToNhwcKernel", 4000), "memory_layout", ["channels_last=true"]),
        (("aten::conv2d", "fprop", 4000), "autotuning", ["cudnn_benchmark=true"]),
        (("aten::mm", "tensorop_align1", 4000), "unaligned_sizes", ["aligned_products=true"]),
        (("aten::add", "elementwise", 1), "launch_bound", ["compile=reduce-overhead"]),
    ],
)
def test_a_cause_in_the_trace_of_a_study_has_its_experiment(tmp_path, step, cause, changes):
    effect = {"kind": "effect", "tf32": False, "channels_last": False, "cudnn_benchmark": False}
    memory = {
        "kind": "gauge",
        "cause": "memory_pressure",
        "gpu": dict.fromkeys(("allocated_bytes", "reserved_bytes", "retries"), 2**30),
    }
    events = [{"kind": "gpu", "uuid": "a"}, {"kind": "source", "serial": 9, "parameters": 9}, effect, memory]
    synthetic_recording(tmp_path, {"forward": np.full(99, 0.004)}, events)
    write_info(tmp_path, machine={"gpus": [{"index": 0, "uuid": "a", "memory_bytes": 24 * 2**30}]})
    evidence = Evidence(Recording(tmp_path))
    evidence.recording.steps["elements"] = 64
    operator, _, kernel_us = step
    waits = kernel_us > 1 and "conv" not in operator
    evidence.trace = Trace().steps(lambda trace: trace.op(*step, line=2, waits=waits)).read(tmp_path)
    (found,) = all_causes()[cause].suspect(evidence)
    assert [str(intervention.change) for intervention in found.interventions] == changes
    assert found.where.line == 2
    assert ("room for about 19 times the batch" in found.fix) == (cause == "launch_bound")
