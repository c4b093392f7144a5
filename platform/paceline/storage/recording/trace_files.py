"""Read what `torch.profiler` exports into a `Timeline`, in the names of any version since 2021, for CUDA or ROCm."""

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
# In bytes, at the peak of reading and analysing real traces. An event is two JSON objects, with its arguments.
_MEMORY_FOR_A_BYTE, _MEMORY_FOR_AN_OBJECT = 3, 750
_PIECE_BYTES = 1 << 22
_LARGEST_ID = (1 << 63) - 1
_TABLES = {
    **dict.fromkeys(("cpu_op", "Operator", "user_annotation"), "operators"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "calls"),
    "python_function": "functions",
    **dict.fromkeys(("kernel", "Kernel", "gpu_memset", "Memset", "gpu_memcpy", "Memcpy"), "work"),
}
_EXPORT = "Paceline reads what torch.profiler's export_chrome_trace() or tensorboard_trace_handler() writes."


class _Details(msgspec.Struct, gc=False, frozen=True):
    correlation: int = -1
    device: int | str | None = None
    bytes: int = -1
    sequence: int = msgspec.field(name="Sequence number", default=-1)
    stack: str = msgspec.field(name="Call stack", default="")
    external: int = msgspec.field(name="External id", default=0)
    old_external: int = msgspec.field(name="external id", default=0)


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = np.nan
    dur: float = np.nan
    args: _Details = _Details()


class _Card(msgspec.Struct, rename="camel"):
    id: int = 0
    name: str | None = None
    compute_major: int | None = None
    warp_size: int = 32


class _Job(msgspec.Struct, frozen=True):
    rank: int | None = None
    world_size: int | None = None


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]
    device_properties: list[_Card] = []
    distributed_info: _Job = _Job()


def files_in(paths: Sequence[str]) -> list[Path]:
    found: list[Path] = []
    for path in map(Path, paths):
        inside = sorted(one for one in path.rglob("*") if one.name.endswith(SUFFIXES)) if path.is_dir() else [path]
        if not inside:
            raise UsageError(f"{path} holds no .json or .json.gz file. {_EXPORT}")
        # A profiler's own folder may hold other JSON too.
        found += [one for one in inside if ".pt.trace." in one.name] or inside
    return list(dict.fromkeys(found))


def _free_memory_bytes() -> int:
    """Within a container's limit, and that of `ulimit -v`."""
    memory, process = psutil.virtual_memory(), psutil.Process()
    free = MemoryGroup(process.pid).read(memory.total, memory.available)[1]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free = min(free, cap - process.memory_info().vms)
    return free


def too_large(path: Path) -> UsageError:
    return UsageError(
        f"{path} takes more memory to read than the {_free_memory_bytes() / 2**30:.1f} GB that are free: "
        f"{_MEMORY_FOR_A_BYTE} times its unpacked size, and {2 * _MEMORY_FOR_AN_OBJECT / 1000:g} kB for each event. "
        "Record fewer steps, with schedule(wait=1, warmup=2, active=3), or read it on a larger machine."
    )


def _text_of(path: Path) -> str | None:
    """None as soon as it is clear that its events would not fit in memory."""
    room, content = _free_memory_bytes(), bytearray()
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            room -= _MEMORY_FOR_A_BYTE * len(piece) + _MEMORY_FOR_AN_OBJECT * piece.count(b"{")
            if room < 0:
                return None
            content += piece
    return content.decode("utf-8-sig", "replace")  # some versions of the profiler write stray bytes into names


def _decode(path: Path) -> _Trace:
    try:
        if (text := _text_of(path)) is None:
            raise too_large(path)
        return msgspec.json.decode(text, type=_Trace)
    except (msgspec.DecodeError, EOFError, zlib.error, gzip.BadGzipFile, RecursionError) as error:
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise UsageError(f"{path} is cut off. Copy it again, or let the profiler finish its export.") from None
        raise UsageError(f"{path} is no profiler trace, or is damaged ({error}). {_EXPORT}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _table(events: Sequence[_Event], origin: float, **columns: Sequence[int]) -> pd.DataFrame:
    start = np.array([one.ts for one in events], float) - origin
    table = pd.DataFrame(
        {
            "name": _categories([one.name for one in events]),
            "start": start,
            "end": start + np.array([one.dur for one in events], float),
            **{name: _integers(values) for name, values in columns.items()},
        }
    )
    return table


def _integers(values: Sequence[int]) -> NDArray[np.int64]:
    """Ids are unsigned, and can use all 64 bits. Folded into the positive half, they stay apart from -1."""
    return np.array([value if -1 <= value <= _LARGEST_ID else value & _LARGEST_ID for value in values], np.int64)


def _categories(texts: list[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(np.array(texts, object)))


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.lexsort((-table["end"], table["start"]))].reset_index(drop=True)


def _activity(event: _Event) -> Activity:
    if event.cat in ("gpu_memcpy", "Memcpy"):
        return Activity.COPY
    return Activity.COMMUNICATION if "nccl" in (name := event.name[:40]) or "rccl" in name else Activity.COMPUTE


def read(path: Path) -> Timeline:
    trace, tables = _decode(path), defaultdict[str | None, list[_Event]](list)
    for event in trace.trace_events:
        if event.ph == "X" and event.dur >= 0 and event.ts >= 0:
            if event.name.startswith(STATEMENT_SPAN):
                event.name, event.cat = event.name.removeprefix(STATEMENT_SPAN), "python_function"
            tables[_TABLES.get(event.cat)].append(event)
    operators, calls, functions, work = (tables[name] for name in ("operators", "calls", "functions", "work"))
    if not any(one.dur for one in (*operators[:1000], *work[:1000])):
        raise UsageError(f"{path} holds no operator of torch's and no kernel. {_EXPORT}")
    origin, numbers = min(one.ts for one in (*operators, *work)), dict[object, int]()

    def lanes(events: Sequence[_Event]) -> list[int]:
        return [numbers.setdefault((one.pid, one.tid), len(numbers)) for one in events]

    threads = lanes(operators)
    # Some versions number the threads of runtime calls in another way than those of operators.
    known = dict(zip((one.args.external for one in operators), threads, strict=True)) | {0: -1}
    own, callers = set(threads), lanes(calls)
    same = {
        lane: thread
        for lane, one in zip(callers, calls, strict=True)
        if lane not in own and (thread := known.get(one.args.external or one.args.old_external, -1)) >= 0
    }
    places = [one.pid if one.args.device is None else one.args.device for one in work]
    return Timeline(
        name=str(path),
        operators=_in_order(
            _table(operators, origin, thread=threads, sequence=[one.args.sequence for one in operators]).assign(
                stack=_categories([one.args.stack for one in operators])
            )
        ),
        calls=_in_order(
            _table(
                calls,
                origin,
                thread=[same.get(lane, lane) for lane in callers],
                correlation=[one.args.correlation for one in calls],
            )
        ),
        functions=_in_order(_table(functions, origin, thread=lanes(functions))),
        work=_in_order(
            _table(
                work,
                origin,
                device=[one if isinstance(one, int) else 0 for one in places],
                stream=lanes(work),
                correlation=[one.args.correlation for one in work],
                bytes=[one.args.bytes for one in work],
            ).assign(activity=_categories([_activity(one).value for one in work]))
        ),
        devices={
            one.id: TracedDevice(
                one.name, one.compute_major if one.warp_size == 32 and "AMD" not in str(one.name) else None
            )
            for one in trace.device_properties
        },
        rank=trace.distributed_info.rank,
        world_size=trace.distributed_info.world_size,
    )
