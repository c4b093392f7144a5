"""Which slot of a node a block is given."""

from paceline.cluster.nodes import Node
from paceline.cluster.placement import Placement, free_slot
from paceline.cluster.slots import Slot

NODE = Node("a", "a", cpus=8, gpus=0)


def running_in(*slots, node=NODE):
    return [Placement(index, [], (node,), slot) for index, slot in enumerate(slots)]


def test_a_block_takes_the_first_free_slot():
    assert free_slot(NODE, 3, running_in(Slot(0, 3), Slot(2, 3))) == Slot(1, 3)


def test_a_full_node_has_no_slot():
    assert free_slot(NODE, 2, running_in(Slot(0, 2), Slot(1, 2))) is None


def test_a_node_is_not_divided_in_two_ways_at_once():
    assert free_slot(NODE, 1, running_in(Slot(1, 2))) is None


def test_blocks_on_other_nodes_take_no_slot():
    other = Node("b", "b", cpus=8, gpus=0)
    assert free_slot(NODE, 1, running_in(Slot(), node=other)) == Slot()
