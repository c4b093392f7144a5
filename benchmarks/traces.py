"""How long does `paceline report` take on a trace, against HolisticTraceAnalysis, and at ten times the size?

    python benchmarks/traces.py FOLDER [--repeats 3]

Each tool runs in a fresh process, and its clock starts after its imports. Paceline does all that `report` does.
HolisticTraceAnalysis loads the trace, and gives its temporal, kernel and idle-time breakdowns and the overlap of
communication. A trace that it fails on is left out of the totals. The larger trace repeats the largest one's events.
"""

import argparse
import gzip
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TIMED = """
import sys, time
{}
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1024
started, before = time.perf_counter(), peak()
{}
print(time.perf_counter() - started, peak() - before)
"""
OURS = TIMED.format(
    "from paceline.rules.cause import all_causes; from paceline.commands import traces; all_causes()",
    "traces.report(sys.argv[1:2], sys.argv[2], None).to_dict()",
)
THEIRS = TIMED.format(
    "from hta.trace_analysis import TraceAnalysis",
    """
found = TraceAnalysis(trace_dir=sys.argv[1])
found.get_temporal_breakdown(visualize=False)
found.get_gpu_kernel_breakdown(visualize=False)
found.get_idle_time_breakdown(ranks=list(found.t.traces), visualize=False)
found.get_comm_comp_overlap(visualize=False)
""",
)


def measure(code, trace, repeats):
    """Seconds and megabytes; None if it fails."""
    found = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copy(trace, folder)
            words = [folder] if code is THEIRS else [copy, folder]
            done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        if done.returncode:
            return None
        found.append([float(word) for word in done.stdout.splitlines()[-1].split()])
    return [statistics.median(column) for column in zip(*found, strict=True)]


def repeated(trace, times, path):
    whole = json.loads(gzip.decompress(trace.read_bytes()))
    events = [one for one in whole["traceEvents"] if "ts" in one]
    length = max(one["ts"] + one.get("dur", 0) for one in events) - min(one["ts"] for one in events)

    def later(event, turn):
        numbers = {name: event.get("args", {}).get(name) for name in ("correlation", "Sequence number")}
        moved = {name: number + turn * 10**8 for name, number in numbers.items() if number}
        return event | {"ts": event["ts"] + turn * length, "args": event.get("args", {}) | moved}

    path.write_text(json.dumps(whole | {"traceEvents": [later(one, n) for n in range(times) for one in events]}))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    traces, both = sorted(options.folder.glob("*.json.gz"), key=lambda one: one.stat().st_size), []
    for trace in traces:
        ours, theirs = (measure(code, trace, options.repeats) for code in (OURS, THEIRS))
        both += [(ours[0], theirs[0])] if theirs else []
        peer = f"{theirs[0]:.2f} s, {theirs[0] / ours[0]:.1f}x" if theirs else "fails"
        print(f"{trace.name:32}{ours[0]:.2f} s; HolisticTraceAnalysis {peer}", flush=True)
    if both:
        ours, theirs = map(sum, zip(*both, strict=True))
        print(f"together {ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f}x")
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            path = repeated(traces[-1], times, Path(folder, "larger.json"))
            seconds, megabytes = measure(OURS, path, options.repeats)
            print(f"{path.stat().st_size / 2**20:.0f} MB: {seconds:.2f} s, {megabytes:.0f} MB more memory")


if __name__ == "__main__":
    main()
