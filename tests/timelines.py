"""Traces as torch.profiler exports them: the real ones, and a builder for what those do not show."""

import itertools
import json
import os
from pathlib import Path

import pytest

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.storage.recording import trace_files

LAUNCH_US = 5
REAL = Path(os.environ.get("PACELINE_TEST_TRACES") or os.devnull)
needs_real_traces = pytest.mark.skipif(not REAL.is_dir(), reason="PACELINE_TEST_TRACES names no folder")


class Trace:
    """Builds the trace of a host that launches work into a GPU's queues. Times are microseconds."""

    def __init__(self, card="NVIDIA A100", generation=8, **top):
        self.top = {"deviceProperties": [{"id": 0, "name": card, "computeMajor": generation}]} | top
        self.events = []
        self.now = 1000.0
        self.free = {}  # by device and stream, when its queue runs empty
        self.ids = itertools.count(1)

    def event(self, cat, name, start, end, pid=100, tid=100, **args):
        when = {"ts": start, "dur": end - start}
        self.events.append({"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **when, "args": args})

    def call(self, name, until):
        """Add a call of the CUDA runtime, and return its correlation id."""
        correlation = next(self.ids)
        self.event("cuda_runtime", name, self.now, until, correlation=correlation)
        self.now = until
        return correlation

    def op(self, name, kernel=None, us=0, *, host=10, waits=False, stream=7, device=0, line=None, call=None, **args):
        """Add an operator that takes `host` on the CPU, and then launches a `kernel` that takes `us`.

        `call` names a runtime call that blocks for that time, and `waits` adds a wait for all the queues.
        """
        start = self.now
        self.now += host
        if kernel:
            kernel_start = max(self.now + LAUNCH_US, self.free.get((device, stream), 0))
            kernel_end = self.free[device, stream] = kernel_start + us
            if call:
                correlation = self.call(call, kernel_end + 1)
            else:
                correlation = self.call("cudaLaunchKernel", self.now + LAUNCH_US)
            category = "gpu_memcpy" if kernel.startswith("Memcpy") else "kernel"
            self.event(category, kernel, kernel_start, kernel_end, device, stream, correlation=correlation, **args)
        elif call:
            self.call(call, self.now + us)
        if waits:
            self.call("cudaStreamSynchronize", max([self.now, *self.free.values()]) + 2)
        stack = {"Call stack": f"torch/nn/modules/module.py(9): f;train.py({line}): step"} if line else {}
        self.event("cpu_op", name, start, self.now, **stack)

    def steps(self, step, count=4):
        """Call `step` with this trace so many times, and mark each as the profiler does."""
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
