"""Does `paceline run` give each case an accepted shape, and a healthy one neither another nor a notice?

python benchmarks/shapes.py [--repeats 3] [NAME ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import corpus


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        for case in [
            one for one in corpus.load(only=options.names) if one.shape or not one.is_faulty
        ] * options.repeats:
            command = [sys.executable, "-m", "paceline", "run", "--json", "result.json", case.script]
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
            result = json.loads(Path(folder, "result.json").read_text())
            healthy = (result["shape"] == "steady" or result["more_work"] is not None) and not result["notices"]
            verdicts.append(result["shape"] in case.shape if case.shape else healthy)
            said = "".join(f"  notice: {one['shape']} at {one['where']}" for one in result["notices"])
            mark = "ok" if verdicts[-1] else "WRONG"
            print(f"{mark:6}{case.name:26}{result['shape']:13}{result['slowdown'] or 0:7.1f}x{said}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} right")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
