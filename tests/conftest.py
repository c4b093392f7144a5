import itertools
import os
import shutil
import signal

import pytest
from hypothesis import settings as hypothesis_settings

from paceline import settings as paceline_settings
from paceline.recording import Recording
from paceline.runner.request import Request
from paceline.runner.trial import run_trial
from paceline.runner.warm import Template
from paceline.tracking.store import OFFLINE
from paceline.workload import Workload, prepare
from support import write_script

# Started in the background by a shell, the tests and their children would ignore Ctrl+C.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.update(OFFLINE)
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)
hypothesis_settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
hypothesis_settings.load_profile("quick")


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    script = write_script(tmp_path_factory.mktemp("template"), "import torch")
    template = Template(prepare(script), os.environ)
    yield template.ready()
    template.close()


@pytest.fixture
def record(warm, tmp_path, tmp_path_factory, monkeypatch):
    """Run source text as a real trial, forked from a real template, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    numbers, folder = itertools.count(), tmp_path_factory.mktemp("runs")

    def run(*parts, cold=False, settings=None, args=(), fails=False, environment=None, **options):
        program = prepare(Workload(script=write_script(tmp_path, *parts), args=args))
        request = Request(program=program, arm="test", settings=paceline_settings.parse(settings), **options)
        path = folder / str(next(numbers))
        run_trial(request, path, {**os.environ, **(environment or {})}, None if cold else warm)
        recording = Recording(path)
        assert recording.finished != fails, recording.stderr_tail(40)
        assert not recording.events("failure"), recording.events("failure")[0]["traceback"]
        recording.output = (path / "stdout.txt").read_text()
        return recording

    return run


@pytest.fixture
def page():
    """A page in the system's Chromium, which reaches nothing but loopback."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()
