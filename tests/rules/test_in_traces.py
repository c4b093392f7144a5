"""Each cause that a trace can show, on a constructed one, beside the same step without the fault."""

import pytest

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.rules.detection import suspects_in_trace
from paceline.rules.ranking import ranked_in_trace
from timelines import Trace

FAST = "ampere_fp16_s16816gemm"


def findings_in(trace):
    return ranked_in_trace(suspects_in_trace(trace))


def busy(trace, kernel=FAST):
    for _ in range(8):
        trace.op("aten::linear", kernel, 1000, line=1)
    trace.op("aten::item", "Memcpy DtoH (Device -> Pageable)", 2, waits=True, line=9)


def reads_back(trace):
    for _ in range(50):
        trace.op("aten::linear", FAST, 20, line=1)
        trace.op("aten::item", "Memcpy DtoH (Device -> Pageable)", 2, host=20, waits=True, line=2)


def uploads(trace, count=1, us=4000, size=1 << 26):
    for _ in range(count):
        trace.op("aten::to", "Memcpy HtoD (Pageable -> Device)", us, host=30, waits=True, bytes=size, line=2)
    busy(trace)


def launches(trace, us=3, call=None):
    for _ in range(100):
        trace.op("aten::add", "elementwise", us, line=2, call=call)


def attends(trace):
    for name in ("matmul", "mul", "masked_fill", "softmax", "dropout", "matmul"):
        trace.op(f"aten::{name}", FAST, 500, line=2)
    busy(trace)


def saves(trace):
    trace.event("python_function", "train.py(2): save", trace.now, trace.now + 9000)
    trace.event("python_function", "torch/serialization.py(900): save", trace.now, trace.now + 9000)
    trace.now += 9000
    busy(trace)


def beside(*args, **options):
    """A step with this operator on line 2, before the healthy work."""

    def step(trace):
        trace.op(*args, line=2, **options)
        busy(trace)

    return step


def pauses(trace):
    trace.event("python_function", "train.py(2): augment", trace.now, trace.now + 9000)
    trace.now += 9000
    busy(trace)


@pytest.mark.parametrize(
    ("step", "cause", "words"),
    [
        (reads_back, "host_sync", "aten::item"),
        (uploads, "host_transfer", "pin_memory=True"),
        (lambda trace: uploads(trace, 100, 2, 64), "host_transfer", "Join the small tensors"),
        (launches, "launch_bound", "100 kernels"),
        (beside("aten::clone", "Memcpy DtoD (Device -> Device)", 3000), "device_copies", "aten::clone"),
        (beside("aten::mm", "ampere_sgemm_128x64_nn", 9000), "full_precision", "set_float32_matmul_precision"),
        (beside("aten::conv2d", "cudnn::nchwToNhwcKernel", 2000), "memory_layout", "channels_last"),
        (beside("aten::mm", "cutlass_75_tensorop_f16_s1688gemm_nn_align1", 4000), "unaligned_sizes", "multiples of 8"),
        (beside("nccl:all_reduce", "ncclDevKernel_AllReduce_Sum", 4000), "exposed_communication", "no_sync"),
        (beside("aten::empty", us=3000, call="cudaFree"), "cache_emptying", "empty_cache"),
        (beside("aten::sort", host=9000), "costly_line", "aten::sort"),
        (beside("aten::conv2d", FAST, 9000, waits=True), "autotuning", "benchmark = False"),
        (pauses, "costly_line", "outside any operator"),
        (attends, "manual_attention", "scaled_dot_product_attention"),
        (saves, "side_work", "Save less often"),
    ],
)
def test_the_fault_is_the_only_finding_and_is_at_its_line(tmp_path, step, cause, words):
    found = findings_in(Trace().steps(step).read(tmp_path))
    assert (found[0].cause, found[0].where.line) == (cause, 2)
    assert words in found[0].hypothesis.summary + found[0].hypothesis.fix
    assert {finding.cause for finding in found[1:]} <= ({"launch_bound"} if cause == "host_sync" else set())


def test_blocking_launches_stand_in_for_the_idling_that_they_cause(tmp_path):
    trace = Trace().steps(lambda trace: launches(trace, us=25, call="cudaLaunchKernel")).read(tmp_path)
    assert [finding.cause for finding in findings_in(trace)] == ["blocking_launches"]


def test_a_line_that_only_waits_for_earlier_kernels_is_not_blamed(tmp_path):
    trace = Trace().steps(busy).read(tmp_path)
    assert findings_in(trace) == []
    assert sum(row.share for row in trace.account.rows if row.where.line == 9) < 0.01


def test_communication_beside_compute_costs_nothing(tmp_path):
    trace = Trace().steps(beside("nccl:all_reduce", "ncclDevKernel_AllReduce", 4000, stream=9)).read(tmp_path)
    assert findings_in(trace) == []
    assert trace.shares.exposed_communication_share < 0.01


@pytest.mark.parametrize(("card", "generation"), [("Tesla P100", 6), ("GeForce GTX 1660", 7), ("AMD Instinct", 9)])
def test_float32_is_no_fault_on_a_card_without_nvidias_tensor_cores(tmp_path, card, generation):
    assert findings_in(Trace(card, generation).steps(lambda trace: busy(trace, "sgemm_nn")).read(tmp_path)) == []


def test_idling_that_only_the_profiler_causes_is_no_finding(tmp_path):
    traced = Trace().steps(lambda trace: launches(trace, us=8)).read(tmp_path)
    assert [finding.cause for finding in findings_in(traced)] == ["launch_bound"]
    kernels_ms = traced.shares.busy_share * traced.step_ms
    for step_ms, busy_share in ((1.1 * kernels_ms, 1 / 1.1), (0.9 * kernels_ms, 1)):
        fitted = TraceEvidence(traced.timeline, step_ms)
        assert fitted.shares.busy_share == pytest.approx(busy_share)
        assert not findings_in(fitted)
        assert sum(row.ms for row in fitted.account.rows) == pytest.approx(step_ms)
