"""A study's progress, on a terminal and in a log."""

import io
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from paceline.report.progress import Progress

ACTIVITY = "testing [bold]x[/bold]"


class Terminal(io.StringIO):
    """A stream that says it is a terminal."""

    def isatty(self):
        return True


def begin_on(stream, monkeypatch, tmp_path, quiet=False):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", stream)
    progress = Progress(quiet=quiet)
    progress.begin(ACTIVITY, [(SimpleNamespace(rounds=3), tmp_path)])
    return progress


def test_a_log_gets_plain_lines_and_few_of_them(monkeypatch, tmp_path):
    log = io.StringIO()
    progress = begin_on(log, monkeypatch, tmp_path)
    progress.tick()
    later = time.monotonic() + 11
    monkeypatch.setattr(time, "monotonic", lambda: later)
    progress.tick()
    progress.tick()
    first, second = log.getvalue().splitlines()
    assert first == ACTIVITY
    assert second.startswith(f"{ACTIVITY}: 0 of 3 trainings in 11")


def test_a_terminal_shows_markup_as_typed_and_needs_no_thread(monkeypatch, tmp_path):
    terminal, threads = Terminal(), set(threading.enumerate())
    progress = begin_on(terminal, monkeypatch, tmp_path)
    progress.tick()
    assert f"{ACTIVITY}: 0 of 3 trainings" in terminal.getvalue()
    assert set(threading.enumerate()) <= threads


def test_the_cursor_stays_visible_in_case_the_study_is_killed(monkeypatch, tmp_path):
    terminal = Terminal()
    begin_on(terminal, monkeypatch, tmp_path).tick()
    assert terminal.getvalue().rfind("\x1b[?25h") > terminal.getvalue().rfind("\x1b[?25l")


def test_a_note_replaces_the_status_line(monkeypatch, tmp_path):
    terminal = Terminal()
    progress = begin_on(terminal, monkeypatch, tmp_path)
    progress.tick()
    progress.note("A note.")
    assert terminal.getvalue().endswith("\x1b[2KA note.\n")


@pytest.mark.parametrize("stream_type", [io.StringIO, Terminal])
def test_a_quiet_study_shows_nothing(monkeypatch, tmp_path, stream_type):
    stream = stream_type()
    progress = begin_on(stream, monkeypatch, tmp_path, quiet=True)
    progress.tick()
    progress.note("A note.")
    assert stream.getvalue() == ""
