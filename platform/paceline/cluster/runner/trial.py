"""One run of a study: a fresh process with no terminal, forked where that is faithful."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from paceline.cluster.runner import lost, neighbours
from paceline.cluster.runner import request as requests
from paceline.cluster.runner.cold import ColdStart
from paceline.cluster.runner.fork_server import Fork, ForkServerAddress
from paceline.cluster.runner.hardware import HardwareSampler, describe_machine
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.run_file import RunFile
from paceline.cluster.runner.watchdog import Watchdog
from paceline.core.files import remove_scratch, short_temporary_folder
from paceline.core.redaction import redact, redact_traceback, secrets_among
from paceline.core.workload import sources
from paceline.core.workload.launchers import Rendezvous
from paceline.probe.launch.fork_server import ForkOrder
from paceline.probe.spec import NOT_FAITHFUL
from paceline.probe.start import STOPPED_FILE
from paceline.sandbox import caches, choice
from paceline.sandbox.network import blocked
from paceline.sandbox.network.allowed import ALL
from paceline.sandbox.network.guard import GuardPlan
from paceline.sandbox.plan import Method, Sandbox
from paceline.storage.recording.info import Start, Status
from paceline.storage.recording.recording import Recording

_FIRST_SAMPLE_SECONDS = 0.1
_MOST_ATTEMPTS = 4
_MOST_OUTPUT_BYTES = 4 << 20
_KEPT_OUTPUT_BYTES = 64 << 10


def run_trial(request: Request, folder: Path, environment: Mapping[str, str], warm: ForkServerAddress | None) -> None:
    """Leave a recording in `folder`, however the run ends."""
    losses = 0
    for _ in range(_MOST_ATTEMPTS):
        edits = sources.edited(request.program)
        code = _forked_or_cold(request, folder, environment, warm)
        if request.rendezvous is not None:
            return  # its other nodes would have to start again too
        if code and losses + 1 < lost.MOST_ATTEMPTS and lost.lost_a_rank([folder]):
            losses += 1
            continue
        lost.note(folder, losses)
        stderr = (folder / "stderr.txt").read_text(errors="replace")[-2000:] if code else ""
        edited_meanwhile = sources.edited(request.program).keys() - edits.keys()  # and so read either way
        if not edited_meanwhile and not choice.gives_up_overlay(environment, request.program, stderr):
            return


def _forked_or_cold(
    request: Request, folder: Path, environment: Mapping[str, str], warm: ForkServerAddress | None
) -> int | None:
    # Beside the template, which removes its folder even if this process is killed.
    beside = os.path.dirname(warm.address) if warm is not None else None
    if warm is not None and warm.is_faithful_for(request.program):
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            if (code := _attempt(request, folder, environment, warm, beside)) != NOT_FAITHFUL:
                return code
    return _attempt(request, folder, environment, None, beside if beside and os.path.isdir(beside) else None)


def _sandbox(
    request: Request, folder: Path, environment: dict[str, str], beside: str | None, stack: contextlib.ExitStack
) -> Sandbox:
    """It adds to `environment`. What it makes for the run ends with `stack`."""
    program = request.program
    method, (kept, guarded) = choice.choose(environment, program), caches.sort_out(environment, program.cwd)
    stack.enter_context(caches.present(kept))
    stack.callback(remove_scratch, folder / "scratch")
    temporary = None
    if method == Method.INTERCEPTION:
        temporary = tempfile.mkdtemp(prefix="", dir=beside) if beside else short_temporary_folder()
        stack.callback(remove_scratch, Path(temporary))
        # A compiler can write only to real folders.
        environment |= {name: str(folder / "scratch" / name) for name in guarded if name in caches.COMPILED}
    contents = {**{name: program.sources[name] for name in sources.edited(program)}, **program.replaced}
    users = environment.get("TMPDIR")
    return Sandbox(
        method=method,
        folder=str(folder),
        kept=tuple(kept),
        temporary=temporary,
        users_temporary=users,
        files={name: None if one is None else one.decode("latin-1") for name, one in contents.items()},
    )


def _attempt(
    request: Request, folder: Path, given: Mapping[str, str], warm: ForkServerAddress | None, beside: str | None
) -> int | None:
    remove_scratch(folder)
    (folder / "scratch").mkdir(parents=True)
    program = request.program
    environment = requests.environment_for(requests.as_launched(program, given), request.overrides)
    with contextlib.ExitStack() as stack:
        sandbox = _sandbox(request, folder, environment, beside, stack)
        rendezvous = request.rendezvous or Rendezvous(
            port=requests.free_port(), ranks=request.resources.ranks or _own_ranks(request)
        )
        guard = None
        if ALL not in program.allowed_hosts:
            guard = GuardPlan(folder=str(folder), allowed=program.allowed_hosts, peers=rendezvous.peers)
        spec = replace(
            requests.spec_for(request, folder), sandbox=sandbox, launch=program.launch, rendezvous=rendezvous
        )
        spec = replace(spec, network_is_closed=guard is not None)
        stack.callback((folder / STOPPED_FILE).unlink, missing_ok=True)
        order = ForkOrder(requests.hand_over(spec, program), program.cwd, environment, request.cores, guard)
        # With no name until it has been masked: output can hold a password.
        out, err = (stack.enter_context(_nameless_file(folder)) for _ in range(2))
        run_file = RunFile(request, folder, Start.FORK if warm else Start.COLD)
        process: Fork | ColdStart
        if warm is not None:
            process = Fork(warm, order, out.fileno(), err.fileno())
        else:
            process = ColdStart(program.python, order, out.fileno(), err.fileno())
        with contextlib.closing(process), neighbours.beside(request):
            watch, objection = Watchdog(request, folder, process.pid), None
            sampler = HardwareSampler(folder / "hardware.csv", process.pid)
            cold_start_seconds = warm and warm.cold_start_seconds
            run_file.update(
                guard=sandbox.method, machine=describe_machine(sampler.gpus), cold_start_seconds=cold_start_seconds
            )
            sampler.sample()
            pause = _FIRST_SAMPLE_SECONDS
            while objection is None and (code := process.wait(pause)) is None:
                objection, pause = watch.objection(sampler.sample()), sampler.pause
                for output in (out, err):
                    _keep_end(output)
        known = [*program.secrets, *secrets_among([*spec.args, *(f"{k}={v}" for k, v in spec.keywords.items())])]
        known += map(str, request.secrets.values())
        for output, name in ((out, "stdout.txt"), (err, "stderr.txt")):
            text = redact(_end_of(output).decode(errors="replace"), environment, known)
            (folder / name).write_text(redact_traceback(text) if output is err else text)
    run_file.info = replace(run_file.info, other_cores=watch.other_cores)
    if objection is not None:
        run_file.finish(objection[0], None, objection[1])
    else:
        run_file.finish(Status.FAILED if code else Status.FINISHED, code)
    if run_file.info.status != Status.FAILED and (reason := _why_untimed(folder)):
        run_file.update(status=Status.FAILED, reason=reason)
    return code


def _why_untimed(folder: Path) -> str | None:
    """A step that waited on a blocked call is left out. That must leave most of them."""
    if not (folder / blocked.FILE).exists():
        return None
    waited = Recording(folder).steps["blocked"][1:]  # the first holds the set-up, and is never judged
    if waited.sum() <= len(waited) / 2:
        return None
    return f"could not be timed, since {waited.sum():,} of its steps waited on a blocked call"


def _own_ranks(request: Request) -> int | None:
    return request.program.launch.ranks if request.program.launch else None


def _nameless_file(folder: Path) -> IO[bytes]:
    file = (folder / ".output").open("a+b", buffering=0)  # appending, so that it can be cut while it is written
    (folder / ".output").unlink()
    return file


def _end_of(output: IO[bytes]) -> bytes:
    output.seek(max(0, os.fstat(output.fileno()).st_size - _KEPT_OUTPUT_BYTES))
    return output.read(_KEPT_OUTPUT_BYTES)


def _keep_end(output: IO[bytes]) -> None:
    if os.fstat(output.fileno()).st_size > _MOST_OUTPUT_BYTES:
        end = _end_of(output)
        output.truncate(0)
        output.write(end)
