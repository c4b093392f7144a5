"""Traces as torch.profiler exports them: the real ones, and a builder for what those do not show."""

import itertools
import json
import os
from pathlib import Path

import pytest

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.storage.recording import trace_files

REAL = Path(os.environ.get("PACELINE_TEST_TRACES") or os.devnull)
needs_real_traces = pytest.mark.skipif(not REAL.is_dir(), reason="PACELINE_TEST_TRACES names no folder")


class Trace:
    """A host that launches work into a queue. Times are microseconds."""

    def __init__(self, card="NVIDIA A100", generation=8, **top):
        self.top = {"deviceProperties": [{"id": 0, "name": card, "computeMajor": generation}]} | top
        self.events, self.now, self.free, self.ids = [], 1000.0, {}, itertools.count(1)

    def event(self, cat, name, start, end, pid=100, tid=100, **args):
        when = {"ts": start, "dur": end - start}
        self.events.append({"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **when, "args": args})

    def call(self, name, until):
        self.event("cuda_runtime", name, self.now, until, correlation=(number := next(self.ids)))
        self.now = until
        return number

    def op(self, name, kernel=None, us=0, *, host=10, waits=False, stream=7, device=0, line=None, call=None, **args):
        start, self.now = self.now, self.now + host
        if kernel:
            begins = max(self.now + 5, self.free.get((device, stream), 0))
            self.free[device, stream] = begins + us
            number = self.call(call or "cudaLaunchKernel", begins + us + 1 if call else self.now + 5)
            cat = "gpu_memcpy" if kernel.startswith("Memcpy") else "kernel"
            self.event(cat, kernel, begins, begins + us, device, stream, correlation=number, **args)
        elif call:
            self.call(call, self.now + us)
        if waits:
            self.call("cudaStreamSynchronize", max([self.now, *self.free.values()]) + 2)
        stack = {"Call stack": f"torch/nn/modules/module.py(9): f;train.py({line}): step"} if line else {}
        self.event("cpu_op", name, start, self.now, **stack)

    def steps(self, step, count=4):
        for number in range(count):
            start = self.now
            step(self)
            self.event("user_annotation", f"ProfilerStep#{number}", start, self.now)
        return self

    def write(self, path):
        path.write_text(json.dumps(self.top | {"traceEvents": self.events}))
        return path

    def read(self, folder):
        return TraceEvidence(trace_files.read(self.write(folder / "trace.json")))
