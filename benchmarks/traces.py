"""How long does `paceline report` take on a real GPU trace, against HolisticTraceAnalysis?

PACELINE_TEST_TRACES names the folder of the traces, which are too large to keep here.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import common
from harness import Benchmark, NotInstalled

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
    "from paceline.rules.cause import all_causes; from paceline.commands.traces.command import report; all_causes()",
    "report(sys.argv[1:2], sys.argv[2], None).to_dict()",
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


def seconds_and_megabytes(code, *words):
    output, _ = common.timed([sys.executable, "-c", code, *words], None)
    return [float(word) for word in output.splitlines()[-1].split()]


def measure():
    common.require_peer("hta")
    if "PACELINE_TEST_TRACES" not in os.environ:
        raise NotInstalled("a folder of traces in PACELINE_TEST_TRACES")
    figures = {}
    for trace in sorted(Path(os.environ["PACELINE_TEST_TRACES"]).glob("*.json.gz")):
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copy(trace, folder)
            theirs = seconds_and_megabytes(THEIRS, folder)
            figures[trace.name] = {"ours": seconds_and_megabytes(OURS, copy, folder), "theirs": theirs}
    return figures


def table(results):
    traces = results["all"].values()
    pairs = sorted((trace["theirs"][0], trace["ours"][0]) for trace in traces)
    groups = {f"All {len(pairs)}": pairs, "The slowest for it": pairs[-1:], "The quickest for it": pairs[:1]}
    rows = [["Traces", "HolisticTraceAnalysis", "`paceline report`", "Ratio"]]
    for name, group in groups.items():
        theirs, ours = map(sum, zip(*group, strict=True))
        rows.append([name, f"{theirs:.2f} s", f"{ours:.2f} s", f"{theirs / ours:.1f}x"])
    return rows


BENCHMARK = Benchmark("traces", {"all": measure}, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
