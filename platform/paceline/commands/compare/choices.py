"""Turn what the user varies into the arms of a comparison. Nodes and devices depend on the cluster."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paceline.cluster import nodes
from paceline.commands.compare.plan import ArmPlan, ComparePlan
from paceline.commands.options import RESTARTS_NEED_RETRAIN, placeholders_of
from paceline.core.change import NO_CHANGE, Change, Value
from paceline.core.errors import UsageError
from paceline.core.workload import job_size
from paceline.rules import parsing
from paceline.study.engine.command import Context

ALL = "all"  # nodes or devices


def parse_vary(vary: Mapping[str, Sequence[object] | str], placeholders: Sequence[str]) -> dict[str, list[Value]]:
    """Check the names and the values of --vary, as far as that needs no cluster."""
    varied: dict[str, list[Value]] = {}
    for typed, given in vary.items():
        name = typed.strip().lower()
        if name not in ("node", "ranks"):
            name = parsing.parse_name(typed, own=placeholders)
        values = _as_list(given)
        if name in varied or not values:
            raise UsageError(f"Vary {name} once, with one or more values.")
        if name == "restart_every":
            raise UsageError(RESTARTS_NEED_RETRAIN)
        varied[name] = [_parse_value(name, value, placeholders) for value in values]
    return varied


def _as_list(given: Sequence[object] | str) -> Sequence[object]:
    if isinstance(given, str):
        return given.split(",")
    return list(given) if hasattr(given, "__iter__") else [given]


def _parse_value(name: str, value: object, placeholders: Sequence[str]) -> Value:
    text = str(value).strip()
    if name in ("node", "device") and name not in placeholders:  # the cluster decides which there are
        return ALL if text.lower() == ALL else text
    if name == "ranks" and name not in placeholders:
        return job_size.count("ranks", text)
    return parsing.parse_value(name, value, own=placeholders)


class _Choice(NamedTuple):
    """One value of what is varied."""

    name: str  # its part of the arm's name
    change: Change = NO_CHANGE
    node: str | None = None  # that it needs
    card: str | None = None


def _choices(context: Context, name: str, values: Sequence[Value]) -> list[_Choice]:
    if name == "node":
        return _node_choices(context, values)
    if name == "device" and name not in placeholders_of(context.programs):
        devices = list(nodes.devices_of(context.nodes)) if ALL in values else values
        return [_device_choice(context, str(device)) for device in devices]
    changes = [Change({name: value}) for value in values]
    return [_Choice(str(change), change) for change in changes]


def _node_choices(context: Context, values: Sequence[Value]) -> list[_Choice]:
    known = [node.name for node in context.nodes]
    if unknown := set(map(str, values)) - {ALL, *known}:
        raise UsageError(f"The cluster has no node {min(unknown)}. Its nodes are: {', '.join(known)}.")
    chosen = known if ALL in values else values
    return [_Choice(f"node={node}", node=str(node)) for node in chosen]


def _device_choice(context: Context, text: str) -> _Choice:
    """`text` is a kind of GPU in the cluster, such as A100, or a torch device."""
    if kind := nodes.kind_named(text, context.nodes):
        node, card = nodes.devices_of(context.nodes)[kind][0]
        return _Choice(f"device={kind}", Change({"device": node.backend}), node.name, card)
    try:
        device = parsing.parse_value("device", text)
    except UsageError:
        raise nodes.missing_device_error(text, context.nodes) from None
    nodes.gpus_for(device, context.nodes)  # raises if the cluster has none
    return _Choice(f"device={device}", Change({"device": device}))


def _arm(context: Context, name: str, program: int, choices: Sequence[_Choice]) -> ArmPlan:
    settings = Change({key: value for choice in choices for key, value in choice.change.items()})
    node = next((choice.node for choice in choices if choice.node), None)
    card = next((choice.card for choice in choices if choice.card and choice.node == node), None)
    ranks = None
    if "ranks" in settings and "ranks" not in placeholders_of(context.programs):
        ranks = int(settings["ranks"])
        settings = settings.without("ranks")
    return ArmPlan(name=name, program=program, settings=settings, node=node, ranks=ranks, card=card)


def _distinct(name: str, earlier_uses: int) -> str:
    if not earlier_uses:
        return name
    return f"{name} (again)" if earlier_uses == 1 else f"{name} (again, {earlier_uses})"


def plan_arms(context: Context, plan: ComparePlan) -> list[ArmPlan]:
    """Return an arm for each workload with each combination of the varied values."""
    axes = [_choices(context, name, values) for name, values in plan.vary.items()]
    arms = []
    uses: Counter[str] = Counter()
    for program, workload in enumerate(plan.names):
        for choices in itertools.product(*axes):
            parts = [choice.name for choice in choices]
            if len(plan.names) > 1 or not choices:
                parts.insert(0, workload)
            name = ", ".join(parts)
            arms.append(_arm(context, _distinct(name, uses[name]), program, choices))
            uses[name] += 1
    if len(arms) == 1 and "device" not in plan.vary:
        raise UsageError(f"The cluster has one node, {context.nodes[0].name}. Join a larger one with --address.")
    return arms
