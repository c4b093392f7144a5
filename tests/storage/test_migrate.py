"""What the older stored formats lack is filled in when they are read."""

import tarfile

import numpy as np
import pytest

from paceline.probe.stream import BACKWARD, FORWARD, OTHER
from paceline.storage import migrate
from paceline.storage.recording.recording import Recording
from support import ROOT


def test_a_guess_is_used_only_where_nothing_counted_the_samples():
    samples, guessed = migrate.add_guessed_samples(np.array([8, np.nan, np.nan]), np.array([3, 3, np.nan]))
    np.testing.assert_array_equal(samples, [8, 3, np.nan])
    assert guessed.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("stored", "between_steps", "expected"), [(BACKWARD, True, BACKWARD), (None, True, OTHER), (None, False, FORWARD)]
)
def test_a_collective_gets_a_phase_only_if_it_has_none(stored, between_steps, expected):
    assert migrate.phase_of_collective(stored, between_steps=between_steps) == expected


def test_a_recording_of_version_2_has_its_gpu_times(tmp_path):
    with tarfile.open(ROOT / "tests" / "stored" / "57b35e8" / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    steps = Recording(tmp_path / "home" / "studies" / "run-on_gpu-1" / "runs" / "0001").steps
    timed = steps[steps["device_timed"]]
    assert timed["gpu_busy"].median() > 0
