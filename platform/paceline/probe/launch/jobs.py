"""Start the ranks of a distributed trial, inside the one sandbox that their launcher has entered."""

import functools
import glob
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from paceline.core.cgroups import read_text
from paceline.core.patching import after_import, wrap
from paceline.core.variables import without_starting_cuda
from paceline.core.workload.launchers import Launch, Rendezvous
from paceline.core.workload.program import ProgramKind
from paceline.probe.events import Limit
from paceline.probe.launch import forks
from paceline.probe.spec import Spec
from paceline.probe.start import STOPPED_FILE, Enough

_RENDEZVOUS_SECONDS = 600  # another node may still be starting
_LAST_RANK_SECONDS = 10  # for the other ranks to write their recordings out
_POLL_SECONDS = 0.02
_SIGNAL_EXIT_BASE = 128  # as a shell reports a death by a signal


def accelerate_arguments(spec: Spec, launch: Launch, rendezvous: Rendezvous) -> tuple[str, ...]:
    """The arguments of `accelerate launch`: the user's own, but for where the ranks meet and how many there are."""
    ours = {
        "num_machines": rendezvous.nodes,
        "machine_rank": rendezvous.node,
        "main_process_ip": rendezvous.address,
        "main_process_port": rendezvous.port,
        "rdzv_backend": "static",
        "max_restarts": 0,
    }
    if rendezvous.ranks:
        ours["num_processes"] = rendezvous.ranks * rendezvous.nodes
    own = list(launch.options)
    if ours.get("num_processes") == 1:  # it refuses --multi_gpu for one process
        own = [option for option in own if not option[len("--") :].startswith("multi")]
    return (*own, *(f"--{name}={value}" for name, value in ours.items()), spec.target, *spec.args)


def run_ranks(spec: Spec, rendezvous: Rendezvous, in_fork: Callable[[], object] | None) -> None:
    """Run the ranks as torchrun would. Each is a fork that calls `in_fork`, or without that a fresh Python."""
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    with without_starting_cuda():  # it asks for a GPU, to bind each rank to that one's cores
        config = LaunchConfig(
            min_nodes=rendezvous.nodes,
            max_nodes=rendezvous.nodes,
            nproc_per_node=rendezvous.ranks or 1,
            run_id="none",
            role="default",
            rdzv_backend="static",
            rdzv_endpoint=f"{rendezvous.address}:{rendezvous.port}",
            rdzv_configs={"rank": rendezvous.node, "timeout": _RENDEZVOUS_SECONDS},
            max_restarts=0,
            monitor_interval=0.1,
            start_method="fork",
            local_addr=rendezvous.address if rendezvous.node == 0 else None,
        )
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}

    def rank() -> None:
        assert in_fork is not None
        logging.disable(logging.NOTSET)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        code = forks.exit_code_of(in_fork)
        if code:
            os._exit(code)

    logging.disable(logging.CRITICAL)  # the launcher's report on a failure would bury the rank's own traceback
    try:
        if in_fork is not None:
            elastic_launch(config, rank)()
        else:
            options = ["-u", "-m"] if spec.kind == ProgramKind.MODULE else ["-u"]
            elastic_launch(config, sys.executable)(*options, spec.target, *spec.args)
    except ChildFailedError as error:
        _exit_like_failed_rank([failure.exitcode for failure in error.failures.values()])


def _exit_like_failed_rank(exit_codes: list[int]) -> None:
    if -signal.SIGKILL in exit_codes:
        os.kill(os.getpid(), signal.SIGKILL)
    # The launcher itself ends the remaining ranks by SIGTERM.
    code = next((code for code in exit_codes if code != -signal.SIGTERM), 1)
    sys.exit(code if code > 0 else _SIGNAL_EXIT_BASE - code)


def rank_here() -> int:
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "")
    return int(rank) if rank.isdecimal() else 0


def keep_to_own_job(spec: Spec) -> None:
    """Keep a script that starts its ranks itself, as by mp.spawn, to the run's own rendezvous and limits."""
    if spec.trial:
        after_import("torch.distributed.rendezvous", functools.partial(_redirect_rendezvous, spec))
    if spec.steps or spec.seconds:
        after_import("torch.multiprocessing.spawn", functools.partial(_stop_with_the_ranks, spec))


def _redirect_rendezvous(spec: Spec, module: Any) -> None:
    @wrap(module, "_create_c10d_store")
    def _(original: Any) -> Any:
        def create(hostname: str, port: int, *args: Any, **kwargs: Any) -> Any:
            # At the script's own port, the user's real job may be listening.
            if spec.rendezvous is not None and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
                hostname, port = spec.rendezvous.address, spec.rendezvous.port
            return original(hostname, port, *args, **kwargs)

        return create


def _stop_with_the_ranks(spec: Spec, module: Any) -> None:
    stopped_file = os.path.join(spec.folder, STOPPED_FILE)

    @wrap(module.ProcessContext, "join")
    def _(original: Any) -> Any:
        def join(*args: Any, **kwargs: Any) -> Any:
            have_ended = original(*args, **kwargs)
            # What follows would look for the results of a training that was cut short.
            if have_ended and os.path.exists(stopped_file):
                os.unlink(stopped_file)
                raise Enough(Limit.STEPS)
            return have_ended

        return join


def await_ranks(spec: Spec) -> None:
    """Wait for the ranks that this one has started, as under Lightning. Its end would cut their recordings short."""
    deadline = time.monotonic() + _LAST_RANK_SECONDS
    for folder in glob.glob(os.path.join(glob.escape(spec.folder), "process-*")):
        pid = os.path.basename(folder).split("-")[1]
        while time.monotonic() < deadline and _is_live_child(pid):
            time.sleep(_POLL_SECONDS)


def _is_live_child(pid: str) -> bool:
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if not fields:
        return False
    state, parent = fields[:2]
    return state != "Z" and parent == str(os.getpid())
