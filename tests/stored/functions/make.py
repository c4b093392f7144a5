"""Pickle two functions as a release does: `PYTHONPATH=RELEASE/platform python make.py COMMIT STUDY_FOLDER`.

The pickles beside this file were made so, by the commits that they are named for, under Python 3.11. Never write them
anew: a later release adds its own.
"""

import lzma
import sys
import time
from concurrent.futures import Future
from pathlib import Path

import paceline

try:
    from paceline.workload.prepare import prepare
except ImportError:
    from paceline.workload import prepare

COMMIT, STUDY_FOLDER = sys.argv[1:]
PUBLIC = {name: getattr(paceline, name) for name in paceline.__all__}
WORKLOAD = paceline.Workload(script="train.py", conditions=paceline.Conditions(neighbours=1))
ERROR = paceline.UsageError("made up")
RESULT = paceline.load(STUDY_FOLDER)


def use_public_names(steps=60):
    # These attributes are named like modules of the release, which makes cloudpickle store those too.
    future = Future()
    future.workload = future.errors = future.store = None
    for _ in range(steps):
        time.sleep(0.002)
        paceline.step(samples=1)
    return {"public": PUBLIC, "workload": WORKLOAD, "error": ERROR}


def use_result():
    return RESULT


for function in (use_public_names, use_result):
    Path(f"{COMMIT}-{function.__name__}.pickle.xz").write_bytes(lzma.compress(prepare(function).pickled))
