"""Does `paceline diagnose` name the guilty line of a slow script, and leave a healthy one alone?

It takes the scripts in cases/fresh/ and the healthy ones beside that folder. The tests score all cases from recordings.
"""

import functools
import shutil
import statistics
import tempfile
from pathlib import Path

import common
import corpus
from harness import Benchmark, count_of

STRENGTH = {"ruled_out": -1, "suspected": 0, "located": 1, "proven": 2}


def measured_causes(result):
    """Those of the proven and the located findings."""
    return [finding["cause"] for finding in result["findings"] if finding["status"] in ("proven", "located")]


def is_accepted(case, where):
    if where is None:
        return False
    text = Path(where["file"]).read_text().splitlines()[where["line"] - 1] + where["text"]
    return any(line.strip() in text for line in case.lines)


def is_right(case, result):
    """Whether the shape, and the top finding's cause, status and line, are what the case expects."""
    if not result["findings"] or (case.shape and result["shape"] not in case.shape):
        return False
    top = result["findings"][0]
    return (
        (not case.cause or top["cause"] in case.cause)
        and STRENGTH[top["status"]] >= STRENGTH[case.status]
        and (not case.lines or is_accepted(case, top["where"]))
        and set(case.also) <= set(measured_causes(result))
    )


def measure(case):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(case.script.parent, folder, dirs_exist_ok=True)  # with the modules that it imports
        result, seconds = common.ask_paceline("diagnose", case.script.name, folder=folder)
        top = result["findings"][0] if result["findings"] else {"cause": None, "status": None, "where": None}
        return {
            "faulty": case.is_faulty,
            "cause": top["cause"],
            "status": top["status"],
            "on_top": is_accepted(case, top["where"]),
            "right": is_right(case, result) if case.is_faulty else not measured_causes(result),
            "seconds": seconds,
        }


def table(results):
    faulty = [case for case in results.values() if case["faulty"]]
    healthy = [case for case in results.values() if not case["faulty"]]
    return [
        ["", "Result"],
        ["Slow scripts whose top finding is the guilty line", count_of(case["on_top"] for case in faulty)],
        ["The same, as a proven or located finding", count_of(case["right"] for case in faulty)],
        ["Healthy scripts with no proven or located finding", count_of(case["right"] for case in healthy)],
        ["Median time to the answer", f"{statistics.median(case['seconds'] for case in results.values()):.0f} s"],
    ]


def is_taken(case):
    folder = case.script.parent
    return folder.name == "fresh" or (folder == corpus.CASES.resolve() and not case.is_faulty)


PIECES = {case.name: functools.partial(measure, case) for case in corpus.load() if is_taken(case)}
BENCHMARK = Benchmark("diagnoses", PIECES, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
