"""The account from stacks alone. In each script, a line that ends in `# N` is given N samples."""

import re
import textwrap

import numpy as np
import pytest

from paceline.findings.from_outside import sighted
from paceline.recording.glimpse import Glimpse, Seen

TORCH = "/env/lib/python3.12/site-packages/torch/"
BELOW = {
    "backward(": [
        (TORCH + "autograd/__init__.py", 1, "backward"),
        (TORCH + "autograd/graph.py", 1, "_engine_run_backward"),
    ],
    "model(": [(TORCH + "nn/modules/module.py", 1, "_call_impl")],
    "all_reduce(": [(TORCH + "distributed/distributed_c10d.py", 1, "all_reduce")],
    "fit(": [
        (TORCH + "../lightning/pytorch/trainer/trainer.py", 1, "fit"),
        (TORCH + "../lightning/pytorch/loops/evaluation_loop.py", 1, "run"),
    ],
}
LOOP = """
for x in rows:
    x = torch.tensor(x)  # {}
    loss = model(x)  # 20
    loss.backward()  # {}
    torch.save(state, path)  # {}
    total += loss.item()  # {}
    dist.all_reduce(total)  # {}
"""


@pytest.fixture
def seen(tmp_path):
    def run(text, *, shuffled=True, torn=0, hardware=None, **facts):
        (path := tmp_path / "train.py").write_text(textwrap.dedent(text))
        samples = []
        for at, line in enumerate(path.read_text().splitlines(), 1):
            below = next((frames for mark, frames in BELOW.items() if mark in line), [])
            samples += [((str(path), at, "<module>"), *below)] * int((re.findall(r"# (\d+)", line) or [0])[0])
        samples += [((TORCH + "_tensor.py", 1, "__len__"),)] * torn
        if shuffled:
            np.random.default_rng(0).shuffle(samples)
        process = Seen(pid=1, parent=0, threads=[samples], **facts)
        return sighted(Glimpse(pid=1, seconds=7, processes=[process], hardware=hardware or {}))

    return run


def told(sighting):
    return [(one.cause, one.row and one.row.where.line, one.located) for one in sighting.leads]


@pytest.mark.parametrize(
    ("counts", "leads"),
    [
        ((100, 20, 0, 0, 0), [("costly_line", 3, True)]),
        ((10, 20, 50, 0, 0), [("side_work", 6, True)]),
        ((10, 40, 2, 2, 0), []),
        ((1, 300, 1, 1, 0), []),
        ((1, 10, 1, 1, 300), []),
    ],
)
def test_a_costly_statement_is_located_and_backward_or_a_collective_never(seen, counts, leads):
    found = seen(LOOP.format(*counts))
    assert told(found) == leads and sum(row.share for row in found.shown.rows) == pytest.approx(1)


def test_stacks_that_changed_while_they_were_read_are_left_out(seen):
    assert seen(LOOP.format(100, 20, 0, 0, 0), torn=30).shown.samples == 140


def test_the_statement_that_makes_the_loss_is_the_models_though_no_module_is_seen(seen):
    assert told(seen("loss = criterion(net(sample()))  # 100\nloss.backward()  # 20\n")) == []


def test_a_model_too_small_to_be_sampled_is_not_taken_for_plain_tensor_code(seen):
    text = "net = nn.Linear(1, 1)\npaths = recall(128)  # 100\nloss = net(paths)\nloss.backward()  # 5\n"
    assert told(seen(text)) == [("costly_line", 2, True)]


def test_one_long_save_may_be_a_passing_phase(seen):
    assert told(seen(LOOP.format(1, 20, 200, 0, 0), shuffled=False)) == [("side_work", 6, False)]


def test_a_read_back_on_a_gpu_only_waits_for_earlier_kernels(seen):
    assert told(seen(LOOP.format(1, 20, 0, 200, 0), on_gpu=True)) == []


def test_under_a_trainer_the_argument_is_named(seen):
    text = "loss.backward()  # 20\ntrainer = Trainer(\n    val_check_interval=1,\n)\ntrainer.fit(net)  # 80\n"
    assert told(seen(text)) == [("side_work", 3, True)]


@pytest.mark.parametrize(
    ("threads", "hardware", "cause"),
    [
        (8, {"allowed_cpus": 16, "quota_cores": 2, "throttled_cores": 1.5}, "thread_oversubscription"),
        (1, {"allowed_cpus": 2, "run_queue_cores": 0.5}, "cpu_contention"),
        (1, {"swap_bytes": 1e9, "major_faults_per_s": 900}, "memory_pressure"),
        (1, {"gpu_0_throttle_reasons": 0x40}, "gpu_throttling"),
        (2, {"allowed_cpus": 2, "run_queue_cores": 0.02, "gpu_0_throttle_reasons": 0x4, "steal_cores": None}, None),
    ],
)
def test_the_machine_is_suspected_by_its_own_figures(seen, threads, hardware, cause):
    found = seen(LOOP.format(1, 40, 0, 0, 0), hardware=hardware, busy_threads=threads)
    assert told(found) == [(cause, None, False)] * bool(cause)
