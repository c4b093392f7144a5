"""The environment of a trial on a Ray worker: what travels with it, and which GPUs it sees."""

import os
from collections.abc import Mapping, Sequence

from paceline.cluster.runner.request import Request
from paceline.core.redaction import redact
from paceline.core.variables import NO_GPUS, OF_ONE_MACHINE, SHAPES_SPEED
from paceline.probe.spec import THREAD_VARIABLES
from paceline.sandbox import choice

# The nodes of one cluster may call their network cards by unlike names. So a node's own value holds, if it has one.
_NETWORK_CARDS = ("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "GLOO_SOCKET_IFNAME")


def travelling(environment: Mapping[str, str]) -> dict[str, str]:
    """What shapes a run's speed follows the user to another machine. Paths and secrets do not."""
    kept = {
        name: value
        for name, value in environment.items()
        if (SHAPES_SPEED.match(name) and not OF_ONE_MACHINE.search(name)) or name == choice.ENVIRONMENT_KEY
        if not value.startswith(("/", "~")) and redact(value, {name: value}) == value
    }
    # `ray submit` over ssh and `ray job submit` both set it for the driver. The user did not.
    by_ray = environment.get("PYTHONWARNINGS") == "ignore" or "RAY_JOB_CONFIG_JSON_ENV_VAR" in environment
    if by_ray and kept.get("OMP_NUM_THREADS") == "1":
        del kept["OMP_NUM_THREADS"]
    return kept


def on_this_node(travelled: Mapping[str, str]) -> dict[str, str]:
    """Ray's own OMP_NUM_THREADS would hide thread faults, and its token is not for the script."""
    own = {name: value for name, value in os.environ.items() if name not in (*THREAD_VARIABLES, "RAY_AUTH_TOKEN")}
    if own.get("PYTHONWARNINGS") == "ignore":
        del own["PYTHONWARNINGS"]
    return own | dict(travelled) | {name: own[name] for name in _NETWORK_CARDS if name in own}


def with_gpus(
    environment: Mapping[str, str], request: Request, granted: Sequence[object], *, own_machine: bool
) -> dict[str, str]:
    """`granted` are the ids that Ray has given this task, in no order.

    Ray's own variable is not relied on: its name goes by the make of GPU, and it can be turned off.
    """
    need = request.resources
    if need.gpus == 0:
        return {**environment, **NO_GPUS}
    if not granted or (own_machine and need.gpus is None and not request.cores):
        return dict(environment)  # it sees what the user's own run would, so `cuda:1` is the same card
    users = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES") or ""
    order = users.split(",") if own_machine else []
    ids = sorted(map(str, granted), key=lambda id: (order.index(id) if id in order else 0, len(id), id))
    names = ["CUDA_VISIBLE_DEVICES", *(["HIP_VISIBLE_DEVICES"] if "HIP_VISIBLE_DEVICES" in environment else [])]
    return {**environment, **dict.fromkeys(names, need.card or ",".join(ids))}
