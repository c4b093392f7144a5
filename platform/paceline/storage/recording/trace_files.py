"""Read what `torch.profiler` exports into a `Timeline`.

It knows the names of every version since 2021, for CUDA and ROCm. A trace that would not fit in memory is refused
before it is parsed.
"""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import psutil
from numpy.typing import NDArray

from paceline.core.cgroups import MemoryGroup
from paceline.core.errors import UsageError
from paceline.probe.events import STATEMENT_SPAN
from paceline.storage.recording.timeline import Activity, Timeline, TracedDevice

SUFFIXES = (".json", ".json.gz")

# Memory in bytes, measured at the peak of reading and analysing real traces.
_MEMORY_PER_BYTE = 3
_MEMORY_PER_JSON_OBJECT = 750
_OBJECTS_PER_EVENT = 2  # the event and its arguments
_CHUNK_BYTES = 1 << 22
_LARGEST_ID = (1 << 63) - 1
_EVENTS_CHECKED = 1000  # a real trace has an event with a duration among its first
_KERNEL_PREFIX_CHARACTERS = 40  # a collective's kernel names its library here; template arguments follow
_NVIDIA_WARP_SIZE = 32

# The profiler's categories, under their present and earlier names, by the table of the `Timeline` that they go to.
_COPY_CATEGORIES = ("gpu_memcpy", "Memcpy")
_TABLE_OF_CATEGORY = {
    **dict.fromkeys(("cpu_op", "Operator", "user_annotation"), "operators"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "calls"),
    "python_function": "functions",
    **dict.fromkeys(("kernel", "Kernel", "gpu_memset", "Memset", *_COPY_CATEGORIES), "work"),
}
_EXPORT_HINT = "Paceline reads what torch.profiler's export_chrome_trace() or tensorboard_trace_handler() writes."


class _Arguments(msgspec.Struct, gc=False, frozen=True):
    correlation: int = -1
    device: int | str | None = None
    bytes: int = -1
    sequence: int = msgspec.field(name="Sequence number", default=-1)
    stack: str = msgspec.field(name="Call stack", default="")
    external_id: int = msgspec.field(name="External id", default=0)
    lower_case_external_id: int = msgspec.field(name="external id", default=0)


class _Event(msgspec.Struct, gc=False):
    """An event in Chrome's trace format. `ph` is its type, and `ts` and `dur` are in microseconds."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = np.nan
    dur: float = np.nan
    args: _Arguments = _Arguments()


class _DeviceProperties(msgspec.Struct, rename="camel"):
    id: int = 0
    name: str | None = None
    compute_major: int | None = None
    warp_size: int = _NVIDIA_WARP_SIZE


class _DistributedInfo(msgspec.Struct, frozen=True):
    rank: int | None = None
    world_size: int | None = None


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]
    device_properties: list[_DeviceProperties] = []
    distributed_info: _DistributedInfo = _DistributedInfo()


class _ThreadNumbers:
    """Numbers the trace's host threads and device streams, in the order in which they are first seen."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def of(self, events: Sequence[_Event]) -> list[int]:
        numbers = self._numbers
        return [numbers.setdefault((event.pid, event.tid), len(numbers)) for event in events]


def files_in(paths: Sequence[str]) -> list[Path]:
    """List the trace files among the paths that the user gave. A folder is searched."""
    found: list[Path] = []
    for path in map(Path, paths):
        if not path.is_dir():
            found.append(path)
            continue
        json_files = sorted(file for file in path.rglob("*") if file.name.endswith(SUFFIXES))
        if not json_files:
            raise UsageError(f"{path} holds no .json or .json.gz file. {_EXPORT_HINT}")
        # The profiler's own folder may hold other JSON too.
        named_as_traces = [file for file in json_files if ".pt.trace." in file.name]
        found += named_as_traces or json_files
    return list(dict.fromkeys(found))


def read(path: Path) -> Timeline:
    trace = _decode(path)
    events = _events_by_table(trace)
    operators, calls, functions, work = events["operators"], events["calls"], events["functions"], events["work"]
    if not any(event.dur for event in (*operators[:_EVENTS_CHECKED], *work[:_EVENTS_CHECKED])):
        raise UsageError(f"{path} holds no operator of torch's and no kernel. {_EXPORT_HINT}")
    origin = min(event.ts for event in (*operators, *work))

    threads = _ThreadNumbers()
    operator_threads = threads.of(operators)
    call_threads = _match_threads(calls, threads.of(calls), operators, operator_threads)
    return Timeline(
        name=str(path),
        operators=_table(
            operators,
            origin,
            thread=_integers(operator_threads),
            sequence=_integers([event.args.sequence for event in operators]),
            stack=_categories([event.args.stack for event in operators]),
        ),
        calls=_table(
            calls,
            origin,
            thread=_integers(call_threads),
            correlation=_integers([event.args.correlation for event in calls]),
        ),
        functions=_table(functions, origin, thread=_integers(threads.of(functions))),
        work=_table(
            work,
            origin,
            device=_integers([_device_number(event) for event in work]),
            stream=_integers(threads.of(work)),
            correlation=_integers([event.args.correlation for event in work]),
            bytes=_integers([event.args.bytes for event in work]),
            activity=_categories([_activity(event).value for event in work]),
        ),
        devices={device.id: _describe_device(device) for device in trace.device_properties},
        rank=trace.distributed_info.rank,
        world_size=trace.distributed_info.world_size,
    )


def too_large(path: Path) -> UsageError:
    """Build the error for a trace that does not fit in memory."""
    event_kb = _OBJECTS_PER_EVENT * _MEMORY_PER_JSON_OBJECT / 1000
    return UsageError(
        f"{path} takes more memory to read than the {_free_memory_bytes() / 2**30:.1f} GB that are free: "
        f"{_MEMORY_PER_BYTE} times its unpacked size, and {event_kb:g} kB for each event. "
        "Record fewer steps, with schedule(wait=1, warmup=2, active=3), or read it on a larger machine."
    )


def _free_memory_bytes() -> int:
    """The memory that is free within a container's limit, and that of `ulimit -v`."""
    memory = psutil.virtual_memory()
    process = psutil.Process()
    _, free = MemoryGroup(process.pid).read(memory.total, memory.available)
    if hasattr(process, "rlimit"):
        soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if soft_limit != psutil.RLIM_INFINITY:
            free = min(free, soft_limit - process.memory_info().vms)
    return free


def _read_if_it_fits(path: Path) -> str | None:
    """Read the file's text. Returns None as soon as it is clear that its events would not fit in memory."""
    room = _free_memory_bytes()
    content = bytearray()
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            room -= _MEMORY_PER_BYTE * len(chunk) + _MEMORY_PER_JSON_OBJECT * chunk.count(b"{")
            if room < 0:
                return None
            content += chunk
    return content.decode("utf-8-sig", "replace")  # some versions of the profiler write stray bytes into names


def _decode(path: Path) -> _Trace:
    try:
        text = _read_if_it_fits(path)
        if text is None:
            raise too_large(path)
        return msgspec.json.decode(text, type=_Trace)
    except (msgspec.DecodeError, EOFError, zlib.error, gzip.BadGzipFile, RecursionError) as error:
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise UsageError(f"{path} is cut off. Copy it again, or let the profiler finish its export.") from None
        raise UsageError(f"{path} is no profiler trace, or is damaged ({error}). {_EXPORT_HINT}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _events_by_table(trace: _Trace) -> dict[str | None, list[_Event]]:
    """Group the events that have a duration. The probe's spans around statements count as Python functions."""
    events: dict[str | None, list[_Event]] = defaultdict(list)
    for event in trace.trace_events:
        if event.ph == "X" and event.dur >= 0 and event.ts >= 0:
            if event.name.startswith(STATEMENT_SPAN):
                event.name = event.name.removeprefix(STATEMENT_SPAN)
                event.cat = "python_function"
            events[_TABLE_OF_CATEGORY.get(event.cat)].append(event)
    return events


def _match_threads(
    calls: Sequence[_Event], call_threads: list[int], operators: Sequence[_Event], operator_threads: list[int]
) -> list[int]:
    """Give each runtime call the thread number of its operators. Some versions number the two differently."""
    thread_of_id = dict(zip((event.args.external_id for event in operators), operator_threads, strict=True))
    thread_of_id.pop(0, None)  # the default, of events that have no id
    known_threads = set(operator_threads)
    aliases = {}
    for call, thread in zip(calls, call_threads, strict=True):
        external_id = call.args.external_id or call.args.lower_case_external_id
        if thread not in known_threads and external_id in thread_of_id:
            aliases[thread] = thread_of_id[external_id]
    return [aliases.get(thread, thread) for thread in call_threads]


def _table(events: Sequence[_Event], origin: float, **columns: NDArray[np.int64] | pd.Categorical) -> pd.DataFrame:
    """Build a table in order of start, the outermost first, with times counted from `origin`."""
    start = np.array([event.ts for event in events], float) - origin
    end = start + np.array([event.dur for event in events], float)
    table = pd.DataFrame({"name": _categories([event.name for event in events]), "start": start, "end": end, **columns})
    return table.iloc[np.lexsort((-end, start))].reset_index(drop=True)


def _integers(values: Sequence[int]) -> NDArray[np.int64]:
    """Ids are unsigned, and can use all 64 bits. Folded into the positive half, they stay apart from -1."""
    return np.array([value if -1 <= value <= _LARGEST_ID else value & _LARGEST_ID for value in values], np.int64)


def _categories(texts: list[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(np.array(texts, object)))


def _device_number(event: _Event) -> int:
    device = event.pid if event.args.device is None else event.args.device
    return device if isinstance(device, int) else 0


def _activity(event: _Event) -> Activity:
    if event.cat in _COPY_CATEGORIES:
        return Activity.COPY
    prefix = event.name[:_KERNEL_PREFIX_CHARACTERS]
    if "nccl" in prefix or "rccl" in prefix:
        return Activity.COMMUNICATION
    return Activity.COMPUTE


def _describe_device(device: _DeviceProperties) -> TracedDevice:
    is_nvidia = device.warp_size == _NVIDIA_WARP_SIZE and "AMD" not in str(device.name)
    return TracedDevice(device.name, device.compute_major if is_nvidia else None)
