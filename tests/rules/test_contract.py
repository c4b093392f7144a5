"""What every cause has to keep to."""

import numpy as np
import pytest

from paceline.analysis.evidence import Evidence
from paceline.rules.cause import all_causes
from support import machine_noise, synthetic_recording


@pytest.mark.parametrize("name", all_causes())
def test_its_parts_fit(name):
    cause = all_causes()[name]
    assert cause.title and set(cause.within) <= set(all_causes()) - {name}


@pytest.mark.parametrize("name", all_causes())
@pytest.mark.parametrize("steps", [1, 2, 13, 2000])
def test_it_suspects_nothing_in_a_healthy_recording_with_no_gauges(tmp_path, name, steps):
    noise = machine_noise(np.random.default_rng(0), steps)
    evidence = Evidence(synthetic_recording(tmp_path, {"forward": noise, "backward": noise}))
    assert all_causes()[name].suspect(evidence) == []
    assert isinstance(all_causes()[name].unmeasured(evidence), (str, type(None)))
