"""A `run` that is still training: its notice, `status` and `report`."""

import os
import signal
import subprocess

import pytest

from paceline.cli import main
from paceline.core import files
from paceline.storage.recording.info import Status
from paceline.storage.study import Ending, Options
from support import PRELUDE, SGD, command, made_study, mlflow_runs, paceline, read, wait_for, write_script

CLIFF = """
    import time
    began = None
    for step in DataLoader(range(10**9)):
        update(optimizer)
        began = began or time.monotonic()
        time.sleep(0.002)
        if time.monotonic() > began + 4:
            time.sleep(0.1)
"""


@pytest.mark.parametrize(
    "quiet", [pytest.param(False, marks=pytest.mark.trains), pytest.param(True, marks=pytest.mark.slow)]
)
def test_a_cliff_is_said_once_tagged_and_listed_while_it_trains(tmp_path, quiet):
    write_script(tmp_path, PRELUDE, SGD, CLIFF)
    flags = ["--quiet"] if quiet else []
    words = command("run", *flags, "--set", "threads=1", "train.py")
    with (tmp_path / "said").open("w") as stderr:
        process = subprocess.Popen(words, cwd=tmp_path, stderr=stderr, start_new_session=True)
    try:
        wait_for(lambda: list(tmp_path.glob(".paceline/studies/*/decisions.json")))
        wait_for((tmp_path / ".paceline" / "mlflow.db").exists)
        tagged = wait_for(lambda: [run for run in mlflow_runs(tmp_path / ".paceline")[1] if "notice" in run.data.tags])
        listed = paceline("status", "--json", "status.json", cwd=tmp_path).stdout
        stderr_so_far = (tmp_path / "said").read_text()
        assert "still running" in paceline("report", cwd=tmp_path).stdout
    finally:
        os.killpg(process.pid, signal.SIGINT)
        process.wait()
    assert tagged[0].info.status == "RUNNING"
    assert tagged[0].data.tags["notice.shape"] == "cliff"
    notices = 0 if quiet else 1
    assert stderr_so_far.count("falls off a cliff") == notices
    assert stderr_so_far.count("`time.sleep(0.1)`") == notices
    assert "It was interrupted" in (tmp_path / "said").read_text()
    (entry,) = read(tmp_path / "status.json")["studies"]
    assert (entry["state"], entry["shape"], len(entry["notices"])) == ("running", "cliff", 1)
    assert entry["rate"] > 0
    assert "run-train-1" in listed
    assert "So far: train.py falls off a cliff" in listed


def test_status_lists_ended_and_damaged_studies_and_counts_the_older(tmp_path, capsys):
    def listed():
        with pytest.raises(SystemExit) as caught:
            main(["status", "--home", str(tmp_path), "--json", str(tmp_path / "out.json")])
        assert caught.value.code == 0
        return capsys.readouterr().out, read(tmp_path / "out.json")["studies"]

    assert listed() == (f"No study in {tmp_path}. Start one with `paceline run SCRIPT`, or give --home.\n", [])
    for number in range(12):
        folder = made_study(tmp_path, "diagnose", Options()).folder
        files.write_json(folder / "result.json", Ending(Status.INTERRUPTED, "It was \x1b[31minterrupted."))
        os.utime(folder / "study.json", (number, number))
    (folder / "study.json").write_text("{")
    text, entries = listed()
    assert [entry["state"] for entry in entries] == ["unreadable", *["interrupted"] * 9]
    assert "And 2 older" in text
    assert entries[1]["resume_with"].endswith("diagnose-made-11")
    assert entries[1]["rate"] is None
    assert "\x1b" not in text
