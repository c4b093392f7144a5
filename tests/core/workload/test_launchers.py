"""A command of torchrun or accelerate is read for its script, its size and its job."""

import pytest

from paceline.cluster import needs
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Request, Resources
from paceline.core.errors import UsageError
from paceline.core.workload.prepare import Workload, prepare
from paceline.storage.gathering import shared_job_of
from paceline.storage.study import Options


@pytest.fixture
def typed(tmp_path, monkeypatch):
    """A function that prepares a command line, in a folder that has train.py and two.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    (tmp_path / "train.py").write_text("import torch.distributed\n")
    (tmp_path / "two.yaml").write_text("num_machines: 2\nnum_processes: 8\n")
    return lambda line: prepare(Workload(script=line.split()[0], args=line.split()[1:]))


@pytest.mark.parametrize(
    ("line", "ranks", "nodes"),
    [
        ("torchrun train.py", 1, 1),
        ("torchrun --standalone --nproc_per_node=4 train.py", 4, 1),
        ("torchrun --nnodes 2:4 -r3 --nproc 2 --rdzv-endpoint host:29400 train.py", 2, 2),
        ("torchrun --nproc-per-node gpu train.py", None, 1),
        ("accelerate launch --multi_gpu --num_processes 2 train.py", 2, 1),
        ("accelerate launch --config_file two.yaml train.py", 4, 2),
    ],
)
def test_the_script_and_the_size_are_read_from_a_launchers_command(typed, line, ranks, nodes):
    program = typed(f"{line} --nnodes 9")
    assert (program.name, program.args) == ("train.py", ("--nnodes", "9"))
    assert (program.launch.ranks, program.launch.nodes) == (ranks, nodes)
    assert program.describe().words == [*line.split(), "--nnodes", "9"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("torchrun --nproc-per-node 2", "needs a script"),
        ("torchrun --nproc-per-node two train.py", "must be a whole number"),
        ("torchrun other.py", "No such script"),
        ("accelerate launch --config_file none.yaml train.py", "Cannot read"),
    ],
)
def test_a_wrong_command_is_refused(typed, line, words):
    with pytest.raises(UsageError, match=words):
        typed(line)


GPU_NODES = [Node(name, name, 64, 8) for name in "ab"]


@pytest.mark.parametrize(
    ("line", "options", "total", "expected"),
    [
        ("train.py", {}, None, (1, None, None)),
        ("train.py", {"gpus": 4}, None, (1, None, 4)),
        ("torchrun --nproc-per-node 4 train.py", {}, None, (1, 4, 4)),
        ("torchrun --nproc-per-node 4 train.py", {"gpus": 0, "nodes": 2}, None, (2, 4, 0)),
        ("torchrun --nproc-per-node gpu --nnodes 2 train.py", {}, None, (2, 8, 8)),
        ("torchrun train.py", {"gpus": 2}, None, (1, 2, 2)),
        ("torchrun --nproc-per-node 2 train.py", {}, 16, (2, 8, 8)),
        ("torchrun --nproc-per-node 2 --nnodes 2 train.py", {}, 1, (1, 1, 1)),
    ],
)
def test_a_trial_asks_for_what_its_launcher_would_use(typed, line, options, total, expected):
    request = Request(program=typed(line), arm="", resources=Resources(ranks=total))
    need = needs.resources_for(request, Options(**options), GPU_NODES)
    assert (need.nodes, need.ranks, need.gpus) == expected
    assert needs.is_met(need, GPU_NODES)


def test_what_the_cluster_lacks_is_refused_with_what_it_has(typed):
    need = needs.resources_for(
        Request(program=typed("torchrun --nproc-per-node 9 train.py"), arm=""), Options(), GPU_NODES
    )
    assert not needs.is_met(need, GPU_NODES)
    message = str(needs.refusal(need, GPU_NODES, grows=False))
    assert "needs 1 node with 9 GPUs" in message
    assert "has 2 nodes with 64 CPUs and 8 GPUs" in message


def node_command(rank, address):
    return f"torchrun --nnodes 2 --node-rank {rank} --master-addr {address} --master-port 29500 train.py"


def test_the_nodes_of_one_job_meet_however_they_spell_its_address(typed):
    first = shared_job_of(typed(node_command(0, "localhost")), {})
    assert first.expected == 2
    assert shared_job_of(typed(node_command(1, "10.0.0.1")), {}) == first


def test_the_nodes_of_another_slurm_job_do_not_meet_them(typed):
    program = typed(node_command(1, "10.0.0.1"))
    assert shared_job_of(program, {"SLURM_JOB_ID": "7"}) != shared_job_of(program, {})


@pytest.mark.parametrize(
    ("line", "environment"), [("torchrun --nproc-per-node 2 train.py", {}), ("train.py", {"SLURM_JOB_ID": "7"})]
)
def test_a_job_that_one_command_records_has_no_meeting(typed, line, environment):
    assert shared_job_of(typed(line), environment) is None


@pytest.mark.parametrize("environment", [{"SLURM_STEP_NUM_TASKS": "4"}, {"RANK": "3", "WORLD_SIZE": "4"}])
def test_a_command_that_is_one_rank_expects_all_the_ranks(typed, environment):
    assert shared_job_of(typed("train.py"), environment).expected == 4
