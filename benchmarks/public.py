"""What do `paceline fix` and `train-doctor fix` gain on a program of your choice?

    python benchmarks/public.py [--repeats 3] [--budget SECONDS] FOLDER SCRIPT [ARGUMENT ...]

Each works on its own copy of the folder. Their patches are applied, and timed under plain Python. Nothing is saved.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import plain_python


def patch_from_paceline(folder, options):
    result, _ = common.ask_paceline("fix", "--budget", options.budget, *options.words, folder=folder)
    return result["patch_file"]


def patch_from_train_doctor(folder, options):
    command = [common.BIN / "train-doctor", "fix", "--no-card", "--", sys.executable, *options.words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    patch = re.search(r"^patch: (\S+\.patch)", done.stdout, re.M)
    return folder / patch[1] if patch else None


def gain_of(find_patch, options):
    with tempfile.TemporaryDirectory() as scratch:
        plain = shutil.copytree(options.folder, Path(scratch, "plain"))
        patch_file = find_patch(shutil.copytree(options.folder, Path(scratch, "tool")), options)
        if patch_file is None:
            return "no patch"
        arms = [(folder, *options.words) for folder in (plain, plain_python.patched_copy(plain, patch_file))]
        before, after = plain_python.take_turns(arms, options.repeats)
    return f"{plain_python.gain(before, after):.2f}x" if all(after) else "its patch breaks the program"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--budget", default="300")
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    print("Paceline:", gain_of(patch_from_paceline, options), flush=True)
    print("train-doctor:", gain_of(patch_from_train_doctor, options))


if __name__ == "__main__":
    main()
