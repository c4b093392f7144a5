"""Ray's real launcher on cluster.yaml. Every way of starting a process is a stub that only records."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT, write_script

RAY_WITH_A_STUB = """
import json, os, subprocess, sys
from ray.scripts.scripts import main

def note(command):
    with open(os.environ["CALLS"], "a") as file:
        print(json.dumps(command), file=file)

class Stub(subprocess.Popen):
    def __init__(self, command, **options):
        note(command)
        self.returncode, self._child_created = 7, False
    def wait(self, timeout=None):
        return 7

def refuse(event, arguments):
    if event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.kill"):
        note(event)
        os._exit(99)

subprocess.Popen = Stub
sys.addaudithook(refuse)
main()
"""


@pytest.fixture
def ray_cli(tmp_path):
    (tmp_path / "user").mkdir()
    (tmp_path / "calls").touch()
    write_script(tmp_path, "", name="my script.py")

    def run(verb, *words):
        places = {"HOME": str(tmp_path / "user"), "CALLS": str(tmp_path / "calls"), "TMPDIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", RAY_WITH_A_STUB, verb, str(ROOT / "cluster.yaml"), *words],
            cwd=tmp_path,
            env=os.environ | places,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr
        assert not list((tmp_path / "user").iterdir())
        return done, [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]

    return run


@pytest.mark.parametrize("flags", [[], ["--stop"], ["--start"], ["--start", "--stop"]])
def test_submit_runs_only_the_script_with_its_arguments_and_exit_code(ray_cli, flags):
    done, calls = ray_cli("submit", *flags, "my script.py", "--", "--name", "a b; c", "")
    assert calls == [[sys.executable, "my script.py", "--name", "a b; c", ""]]
    assert done.returncode == 7
    assert [flag for flag in ("--start", "--stop") if f"{flag} is not needed" in done.stderr] == flags


@pytest.mark.parametrize("verb", ["up", "down"])
def test_up_and_down_do_nothing_and_say_why(ray_cli, verb):
    done, calls = ray_cli(verb)
    assert (done.returncode, calls) == (0, [])
    assert f"`ray {verb}` is not needed" in done.stderr


@pytest.mark.parametrize("words", [["submit", "missing.py"], ["submit", "--tmux", "my script.py"], ["exec", "ls"]])
def test_what_cannot_work_is_refused(ray_cli, words):
    done, calls = ray_cli(*words)
    assert (done.returncode, calls) == (2, [])
