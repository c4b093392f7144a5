"""Do distributed jobs get the right rank and line, their healthy twins no finding, and their patches a gain?

    python benchmarks/jobs.py [NAME ...] [--no-fix]

Each script in jobs/ runs as two ranks over gloo, through `paceline diagnose torchrun ...`. So does its repaired twin,
which must get no proven or located finding, and no straggler. A patch from `paceline fix` is applied with `git apply`,
and timed under plain torchrun. tests/cluster/test_over_ssh.py has the cases that span two hosts.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import corpus
from diagnoses import is_right, measured, show
from patches import patched_copy

LAUNCH = ["--nproc-per-node", "2"]
# Times rank 0 from its first update to its end.
CLOCK = """
import os, runpy, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook
stamps, sys.argv = [], sys.argv[1:]
register_optimizer_step_post_hook(lambda *_: stamps.append(time.perf_counter()))
runpy.run_path(sys.argv[0], run_name="__main__")
if os.environ["RANK"] == "0":
    print(time.perf_counter() - stamps[0])
"""


def study(command, script):
    words = [*common.PACELINE, command, "--json", "result.json", "torchrun", *LAUNCH, script.name]
    started = time.perf_counter()
    done = subprocess.run(words, cwd=script.parent, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads((script.parent / "result.json").read_text())
    return result | {"text": done.stdout, "took": f"{time.perf_counter() - started:4.0f} s"}


def plain_seconds(folder, script):
    (folder / "clock.py").write_text(CLOCK)
    words = [common.BIN / "torchrun", *LAUNCH, "clock.py", script]
    return float(subprocess.run(words, cwd=folder, capture_output=True, text=True, check=True).stdout.split()[-1])


def main():
    parser = common.parser(__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-fix", action="store_true")
    parser.add_argument("--keep", type=Path, help="keep the studies in this folder")
    options, right, quiet, gains = parser.parse_args(), [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for case in corpus.load([Path(__file__).with_name("jobs")], options.names):
            (folder := (options.keep or Path(scratch)).resolve() / case.name).mkdir(parents=True)
            result = study("diagnose", script := Path(shutil.copy(case.script, folder)))
            good = is_right(case, result) and result["findings"][0]["rank"] == case.rank == result["straggler"]
            right.append(show(good, case.name, result, f"rank {result['straggler']} {result['took']}", False))
            twin = study("diagnose", case.write_twin(folder))
            good = not measured(twin) and twin["straggler"] is None
            quiet.append(show(good, f"{case.name}, repaired", twin, twin["took"], False))
            if case.patch and not options.no_fix:
                if (fixed := study("fix", script))["patch_file"] is None:
                    print(f"SHORT {case.name}: no patch\n{fixed['text']}", flush=True)
                    continue
                before, after = (
                    plain_seconds(one, script.name) for one in (folder, patched_copy(folder, fixed["patch_file"]))
                )
                gains.append(before / after)
                changes = "; ".join(f"{one['summary']} ({one['tier']})" for one in fixed["changes"])
                claim = f"claimed {fixed['speedup']['value']:.1f}x, plain {before / after:.1f}x"
                print(f"      {case.name}: {changes}: {claim} {fixed['took']}", flush=True)
    print(f"{sum(right)} of {len(right)} right; {sum(quiet)} of {len(quiet)} twins quiet; {len(gains)} patched")
    sys.exit(not all([*right, *quiet]))


if __name__ == "__main__":
    main()
