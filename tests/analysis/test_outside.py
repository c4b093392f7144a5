"""The account from stacks alone. In each script, a line that ends in `# N` is given N samples.

With `# thread N`, they are those of a second thread.
"""

import re
import textwrap

import numpy as np
import pytest

from paceline.commands.attach.findings import analyse_snapshot
from paceline.commands.attach.processes import StartCommand
from paceline.commands.attach.sections import Attached
from paceline.storage.recording.snapshot import SampledProcess, SampledThread, Snapshot

TORCH = "/env/lib/python3.12/site-packages/torch/"
LIBRARY_FRAMES = {
    "backward(": [
        (TORCH + "autograd/__init__.py", 1, "backward"),
        (TORCH + "autograd/graph.py", 1, "_engine_run_backward"),
    ],
    "model(": [(TORCH + "nn/modules/module.py", 1, "_call_impl")],
    "score(": [("/project/scoring.py", 2, "score")],
    "all_reduce(": [(TORCH + "distributed/distributed_c10d.py", 1, "all_reduce")],
    "queue.get(": [("/usr/lib/python3.12/queue.py", 1, "get"), ("/usr/lib/python3.12/threading.py", 1, "wait")],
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


def marked_count(line, marker):
    match = re.search(rf"{marker} (\d+)", line)
    return int(match[1]) if match else 0


def samples_of(script):
    """The samples of the main thread and of the second, as the script's comments give them."""
    main, second = [], []
    for number, line in enumerate(script.read_text().splitlines(), 1):
        library = next((frames for call, frames in LIBRARY_FRAMES.items() if call in line), [])
        main += [((str(script), number, "<module>"), *library)] * marked_count(line, "#")
        second += [((str(script), number, "helper"),)] * marked_count(line, "# thread")
    return main, second


@pytest.fixture
def attach_to(tmp_path):
    def run(
        text, *, shuffled=True, torn=0, moved_on_to=None, busy=(1, 0), running=None, hardware=None, gpus=(), **facts
    ):
        """`busy` and `running` have a share for each of the two threads, and `facts` are of the process."""
        script = tmp_path / "train.py"
        script.write_text(textwrap.dedent(text))
        main, second = samples_of(script)
        if moved_on_to:
            main += [((str(script), moved_on_to, "<module>"), *LIBRARY_FRAMES["backward("])] * 2
        main += [((TORCH + "_tensor.py", 1, "__len__"),)] * torn
        if shuffled:
            np.random.default_rng(0).shuffle(main)
            np.random.default_rng(0).shuffle(second)
        running = running or busy
        threads = [SampledThread(second, busy[1], running[1]), SampledThread(main, busy[0], running[0])]
        process = SampledProcess(pid=1, parent=0, threads=threads, **facts)
        return analyse_snapshot(Snapshot(pid=1, seconds=7, processes=[process], hardware=hardware or {}, own_gpus=gpus))

    return run


def findings_of(result):
    return [
        (finding.cause, finding.where.line if finding.where else None, finding.is_measured)
        for finding in result.findings
    ]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((100, 20, 0, 0, 0), [("costly_line", 3, True)]),
        ((10, 20, 50, 0, 0), [("side_work", 6, True)]),
        ((10, 40, 2, 2, 0), []),
        ((1, 300, 1, 1, 0), []),
        ((1, 10, 1, 1, 300), []),
    ],
)
def test_a_costly_statement_is_located_and_backward_or_a_collective_never(attach_to, counts, expected):
    found = attach_to(LOOP.format(*counts))
    assert findings_of(found) == expected
    assert sum(row.share for row in found.shown.rows) == pytest.approx(1)


def test_stacks_that_changed_while_they_were_read_are_left_out(attach_to):
    assert attach_to(LOOP.format(100, 20, 0, 0, 0), torn=30).shown.samples == 140


def test_the_statement_that_makes_the_loss_is_the_models_though_no_module_is_seen(attach_to):
    assert findings_of(attach_to("loss = criterion(net(sample()))  # 100\nloss.backward()  # 20\n")) == []


def test_a_model_too_small_to_be_sampled_is_not_taken_for_plain_tensor_code(attach_to):
    text = "net = nn.Linear(1, 1)\npaths = recall(128)  # 100\nloss = net(paths)\nloss.backward()  # 5\n"
    assert findings_of(attach_to(text)) == [("costly_line", 2, True)]


@pytest.mark.parametrize(("call", "line"), [("sorted", 3), ("score", 2)])
def test_a_line_that_the_loop_moved_on_to_while_a_stack_was_read_is_not_the_models(attach_to, call, line):
    text = f"loss = model(x)  # 5\nloss.backward()  # 15\nranked = {call}(rows)  # 100\n"
    assert findings_of(attach_to(text, moved_on_to=3)) == [("side_work", line, True)]


WITH_THREAD = """
def helper():
    image = decode(path)  # thread 90
    results.put(image)  # thread 10
x = queue.get()  # {}
loss = model(x)  # 10
loss.backward()  # 10
"""


@pytest.mark.parametrize(
    ("waits", "busy", "expected"),
    [
        (100, (0.2, 1.0), [("costly_line", 3, True)]),
        (100, (0.2, 0.01), [("blocking_call", 5, True)]),  # the thread idles, so it is not what is waited for
        (100, (None, None), [("blocking_call", 5, True)]),
        (0, (0.05, 0.95), [("blocking_call", 3, False)]),  # it holds the GIL
        (0, (0.95, 0.95), []),  # both run at once
    ],
)
def test_another_threads_line_is_named_only_if_it_holds_the_training_up(attach_to, waits, busy, expected):
    found = attach_to(WITH_THREAD.format(waits), busy=busy)
    assert findings_of(found) == expected
    assert sum(row.share for row in found.shown.rows) == pytest.approx(1)


@pytest.mark.parametrize(
    ("busy", "running", "expected"),
    [
        ((0.6, 0.98), (0.03, 0.9), [("blocking_call", 3, False)]),  # it queues behind the GIL's holder
        ((0.6, 0.98), (0.02, 0.4), [("blocking_call", 3, False)]),  # and both behind other processes
        ((0.98, 0.98), (0.3, 0.3), []),  # both lack only a core
    ],
)
def test_queueing_for_a_core_neither_hides_a_holder_of_the_gil_nor_makes_one(attach_to, busy, running, expected):
    assert findings_of(attach_to(WITH_THREAD.format(0), busy=busy, running=running)) == expected


@pytest.mark.parametrize(
    ("second", "wording"), [(1, "80% of its time at t.py:1."), (2, "80% of its time at t.py:1 and the other lines")]
)
def test_a_share_that_is_a_whole_helpers_is_not_given_as_one_lines(tmp_path, second, wording):
    path = tmp_path / "t.py"
    path.write_text("a = sorted(b)\nc = sorted(d)\nloss.backward()\nrank()\n")
    helper = [((str(path), 4, "<module>"), (str(path), line, "rank")) for line in (1, 1, 1, second)]
    thread = SampledThread([*helper, ((str(path), 3, "<module>"), *LIBRARY_FRAMES["backward("])] * 10)
    found = analyse_snapshot(Snapshot(pid=1, seconds=7, processes=[SampledProcess(pid=1, parent=0, threads=[thread])]))
    assert (
        wording in Attached(found, StartCommand(python=None, folder=None, words=None, variables={}, name="t")).verdict
    )


def test_one_long_save_may_be_a_passing_phase(attach_to):
    assert findings_of(attach_to(LOOP.format(1, 20, 200, 0, 0), shuffled=False)) == [("side_work", 6, False)]


def test_a_read_back_on_a_gpu_only_waits_for_earlier_kernels(attach_to):
    assert findings_of(attach_to(LOOP.format(1, 20, 0, 200, 0), on_gpu=True)) == []


@pytest.mark.parametrize(
    ("percent", "expected"),
    [(10, [("side_work", 6, True)]), (70, [("side_work", 6, False)]), (None, [("side_work", 6, False)]), (98, [])],
)
def test_on_a_gpu_a_line_costs_only_the_time_in_which_that_idles(attach_to, percent, expected):
    hardware = {"gpu_0_utilization_percent": 100, "gpu_1_utilization_percent": percent}
    assert findings_of(attach_to(LOOP.format(1, 20, 200, 0, 0), on_gpu=True, gpus=[1], hardware=hardware)) == expected


def test_under_a_trainer_the_argument_is_named(attach_to):
    text = "loss.backward()  # 20\ntrainer = Trainer(\n    val_check_interval=1,\n)\ntrainer.fit(net)  # 80\n"
    assert findings_of(attach_to(text)) == [("side_work", 3, True)]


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
def test_the_machine_is_suspected_by_its_own_figures(attach_to, threads, hardware, cause):
    found = attach_to(LOOP.format(1, 40, 0, 0, 0), hardware=hardware, busy_threads=threads)
    assert findings_of(found) == ([(cause, None, False)] if cause else [])
