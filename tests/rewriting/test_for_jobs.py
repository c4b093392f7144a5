"""Edits of a distributed job's source. None may leave a rank alone in a collective."""

from types import SimpleNamespace

import pytest

from paceline.core.values import Location
from paceline.rewriting import collectives

ACCUMULATED = """
model = DistributedDataParallel(net)
for index, x in enumerate(loader):
    loss = model(x).sum()
    loss.backward()  # here
    if {}:
        update().step()
"""
LOGGED = """
for step in range(9):
    update()
    mean = loss.detach().clone()
    dist.all_reduce(mean)  # here
    if {}:
        print(mean)
"""


def no_sync(project, where):
    made = SimpleNamespace(site=Location(where.file, 1, "<module>", "model = DistributedDataParallel(net)"))
    project.evidence.job = SimpleNamespace(replicated=made)
    return collectives.no_sync(project, where)


def test_gradients_are_exchanged_in_the_pass_before_an_update(rewritten):
    (text,) = rewritten(no_sync, ACCUMULATED.format("(index + 1) % 4 == 0"))
    assert "    with contextlib.nullcontext() if (index + 1) % 4 == 0 else model.no_sync():\n        loss = " in text


@pytest.mark.parametrize("test", ["loss > 1", "rank == 0", "time.time() > due"])
def test_an_update_that_the_ranks_could_disagree_on_keeps_every_exchange(rewritten, test):
    assert rewritten(no_sync, ACCUMULATED.format(test)) == []


def test_every_rank_reduces_in_the_steps_that_one_of_them_logs(rewritten):
    (text,) = rewritten(collectives.only_when_read, LOGGED.format("rank == 0 and step % 5 == 0"))
    assert "    if step % 5 == 0:\n        dist.all_reduce(mean)\n" in text


@pytest.mark.parametrize("test", ["rank == 0", "mean > 1", "random.random() < 0.1"])
def test_a_reduce_stays_if_the_ranks_could_disagree_on_when_it_is_read(rewritten, test):
    assert rewritten(collectives.only_when_read, LOGGED.format(test)) == []


@pytest.mark.parametrize(("other", "count"), [("print(step)", 1), ("torch.save(model, path)", 0)])
def test_a_barrier_stays_beside_a_file(rewritten, other, count):
    text = f"for step in range(9):\n    update()\n    {other}\n    dist.barrier()  # here\n"
    assert len(rewritten(collectives.without_barrier, text)) == count
