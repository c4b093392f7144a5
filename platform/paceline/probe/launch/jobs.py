"""Start the ranks of a distributed trial, inside the one sandbox that their launcher has entered."""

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

_RENDEZVOUS_SECONDS, _LAST_RANK_SECONDS = 600, 10


def accelerate_arguments(spec: Spec, launch: Launch, rendezvous: Rendezvous) -> tuple[str, ...]:
    """The user's own options hold, but for where the ranks meet, and how many there are."""
    ours = {
        "num_machines": rendezvous.nodes,
        "machine_rank": rendezvous.node,
        "main_process_ip": rendezvous.address,
        "main_process_port": rendezvous.port,
        "rdzv_backend": "static",
        "max_restarts": 0,
        **({"num_processes": rendezvous.ranks * rendezvous.nodes} if rendezvous.ranks else {}),
    }
    # It refuses --multi_gpu for one process.
    own = [word for word in launch.options if ours.get("num_processes") != 1 or word[2:7] != "multi"]
    return (*own, *(f"--{name}={value}" for name, value in ours.items()), spec.target, *spec.args)


def run_ranks(spec: Spec, rendezvous: Rendezvous, in_fork: Callable[[], object] | None) -> None:
    """As torchrun would. `in_fork` is the life of a rank; without it each is a fresh Python."""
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
        if code := forks.exit_code_of(in_fork):
            os._exit(code)

    logging.disable(logging.CRITICAL)  # the launcher's report on a failure would bury the rank's own traceback
    try:
        if in_fork is not None:
            elastic_launch(config, rank)()
        else:
            elastic_launch(config, sys.executable)(
                "-u", *["-m"] * (spec.kind == ProgramKind.MODULE), spec.target, *spec.args
            )
    except ChildFailedError as error:
        codes = [one.exitcode for one in error.failures.values() if one.exitcode != -signal.SIGTERM] or [1]
        if -signal.SIGKILL in codes:
            os.kill(os.getpid(), signal.SIGKILL)
        sys.exit(codes[0] if codes[0] > 0 else 128 - codes[0])


def rank_here() -> int:
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "")
    return int(rank) if rank.isdecimal() else 0


def keep_to_own_job(spec: Spec) -> None:
    """For a script that starts its ranks itself, as by mp.spawn."""

    def meet_elsewhere(rendezvous: Any) -> None:
        @wrap(rendezvous, "_create_c10d_store")
        def _(original: Any) -> Any:
            def create(hostname: str, port: int, *args: Any, **kwargs: Any) -> Any:
                # At the script's own port, the user's real job may be listening.
                if spec.rendezvous is not None and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
                    hostname, port = spec.rendezvous.address, spec.rendezvous.port
                return original(hostname, port, *args, **kwargs)

            return create

    def end_with_the_ranks(spawn: Any) -> None:
        @wrap(spawn.ProcessContext, "join")
        def _(original: Any) -> Any:
            def join(*args: Any, **kwargs: Any) -> Any:
                # What follows would look for the results of a training that was cut short.
                if (done := original(*args, **kwargs)) and os.path.exists(os.path.join(spec.folder, STOPPED_FILE)):
                    os.unlink(os.path.join(spec.folder, STOPPED_FILE))
                    raise Enough(Limit.STEPS)
                return done

            return join

    if spec.trial:
        after_import("torch.distributed.rendezvous", meet_elsewhere)
    if spec.steps or spec.seconds:
        after_import("torch.multiprocessing.spawn", end_with_the_ranks)


def await_ranks(spec: Spec) -> None:
    """Under Lightning the first process is a rank too, and its end would cut the others' recordings short."""
    deadline = time.monotonic() + _LAST_RANK_SECONDS
    for folder in glob.glob(os.path.join(glob.escape(spec.folder), "process-*")):
        pid = os.path.basename(folder).split("-")[1]
        while time.monotonic() < deadline:
            state, parent = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[:2] or ("Z", "")
            if state == "Z" or parent != str(os.getpid()):
                break
            time.sleep(0.02)
