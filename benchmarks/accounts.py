"""On a CPU, which account is nearer the truth: that of the stack samples, or that of a profiler's trace?

    python benchmarks/accounts.py [NAME ...] [--cases FOLDER]

Each steady, faulty case is sampled, and traced just as a training on a GPU is. Either account's share for the
accepted lines is held against what the repair saves of a step.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import corpus
from diagnoses import is_accepted
from paceline.analysis.evidence import Evidence
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.cluster.runner.fork_server import ForkServer
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.trial import run_trial
from paceline.core.workload.prepare import prepare
from paceline.storage.recording.recording import Recording


class OnTheCpu(Evidence):
    can_trace = True

    @property
    def trace(self):
        return self._traced and self._traced.timeline and TraceEvidence(self._traced.timeline, self.usual_ms)


def measure(case, folder, template):
    """The two shares, the saving, and how much longer a traced step is; None if it has no steady stretch."""

    def trial(name, script, **options):
        run_trial(Request(program=prepare(script), arm=name, **options), folder / name, os.environ, template)
        return Recording(folder / name)

    script = folder / case.script.name
    look = trial("look", script, inspect=True, seconds=4)
    if not (plan := OnTheCpu(look).trace_plan):
        return None
    sampled, recording = Evidence(look), trial("traced", script, trace=plan, steps=plan.stop)
    twin = Evidence(trial("twin", case.write_twin(folder), seconds=2))
    shares = [
        sum(row.share for row in one.account.rows if row.where and is_accepted(case, vars(row.where)))
        for one in (sampled, OnTheCpu(look, recording))
    ]
    saving = 1 - twin.account.step_ms / sampled.account.step_ms
    return *shares, saving, TraceEvidence(recording.timeline).step_ms / sampled.usual_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cases", type=Path, action="append", help="a folder with an expected.toml")
    options = parser.parse_args()
    folders = options.cases or [corpus.CASES / "reported", corpus.CASES / "fresh"]
    cases, found = [one for one in corpus.load(folders, options.names) if one.lines and one.repair], []
    template = ForkServer(prepare(cases[0].script), os.environ)
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            os.chdir(folder := shutil.copytree(case.script.parent, Path(scratch, case.name)))
            if one := measure(case, folder, template.ready()):
                found.append(one)
                print(
                    "{:24}samples {:4.0%}  trace {:4.0%}  saving {:4.0%}  traced step {:.1f}x".format(case.name, *one)
                )
    template.close()
    for at, name in enumerate(("samples", "trace")):
        gaps = [abs(one[at] - one[2]) for one in found]
        near = sum(gap <= 0.15 for gap in gaps)
        print(
            f"{name}: within 15 points in {near} of {len(gaps)}; median gap {100 * statistics.median(gaps):.0f} points"
        )
    print(f"a traced step takes {statistics.median(one[3] for one in found):.1f}x as long, by the median")


if __name__ == "__main__":
    main()
