"""Phrases that the summaries of several rules share."""

from paceline.analysis.hotspots import Hotspot
from paceline.analysis.profile import LineTime
from paceline.analysis.trace.evidence import Cost
from paceline.core.units import ms
from paceline.core.values import Location
from paceline.storage.recording.profile import Place

_PLACES = {Place.WORKER: "in a loader worker", Place.THREAD: "in another thread"}


def public_name(call: str | None) -> str | None:
    """Name a library's function as its users know it, without private modules and methods."""
    if call is None or call.startswith(("<", "?")):
        return None
    package, *inner = call.replace(".<locals>", "").split(".")
    function = inner[-1] if inner else ""
    if function in ("__getitem__", "__setitem__"):
        return f"{package} indexing"
    if function in ("__format__", "__repr__", "__str__", "_str"):
        return f"{package}'s formatting as text"
    if "DataLoader" in call or "dataloader" in call:
        return "the DataLoader"
    parts = [package]
    parts.extend(owner for owner in inner[-2:-1] if owner[0].isupper())  # a class, not a module
    if function and not function.startswith("_"):
        parts.append(function)
    return ".".join(parts)


def context_of(line: LineTime) -> str:
    """Say in brackets where a line runs and what it calls, to follow a statement about its time."""
    caller = line.callers[-1] if line.callers else None
    return _context(line.call, line.place, caller, on_device=line.on_device)


def cost_of(hotspot: Hotspot) -> str:
    """Write the sentence with which a finding on costly statements begins."""
    top, other_lines = hotspot.top, len(hotspot.lines) - 1
    subject = f"This statement and {other_lines} more beside it take" if other_lines else "This statement takes"
    caller = top.path[-2] if len(top.path) > 1 else None
    context = _context(top.call, top.place, caller)
    return f"{subject} {ms(hotspot.ms)} a step{context}, {hotspot.share:.0%} of the time."


def largest_operator(cost: Cost) -> str:
    """Name the operator with most of a cost in a trace, to follow a sentence about that cost."""
    return f" The largest part is in {cost.operator}." if cost.operator else ""


def _context(call: str | None, place: Place, caller: Location | None, *, on_device: bool = False) -> str:
    parts = []
    function = public_name(call)
    if function:
        parts.append(f"in {function}")
    if on_device:
        parts.append("in the kernels that it launches")
    if place in _PLACES:
        parts.append(_PLACES[place])
    if caller:
        parts.append(f"called from {caller}")
    return f" ({', '.join(parts)})" if parts else ""
