"""What every cause has to keep to."""

import numpy as np
import pytest

from paceline import settings
from paceline.analysis.evidence import Evidence
from paceline.causes import Cause, all_causes, all_switches
from support import PRELUDE, ROOT, machine_noise, synthetic_recording

TRAINING = """
optimizer = torch.optim.Adam(model.parameters())
print([update(optimizer, *batch) for _ in range(5) for batch in DataLoader(TensorDataset(x, y), batch_size=8)])
"""


@pytest.mark.parametrize("name", all_causes())
def test_it_is_documented_and_its_parts_fit(name):
    cause = all_causes()[name]
    assert f"`{name}`" in (ROOT / "docs" / "causes.md").read_text()
    assert set(cause.within) <= set(all_causes()) - {name}
    assert (cause.reversible is None) == (cause.flip is Cause.flip)
    for switch in cause.switches:
        assert settings.parse({switch.name: "on"}) == {switch.name: True}


@pytest.mark.parametrize("name", all_causes())
@pytest.mark.parametrize("steps", [1, 2, 13, 2000])
def test_it_suspects_nothing_in_a_healthy_recording_with_no_gauges(tmp_path, name, steps):
    noise = machine_noise(np.random.default_rng(0), steps)
    evidence = Evidence(synthetic_recording(tmp_path, {"forward": noise, "backward": noise}))
    assert all_causes()[name].suspect(evidence) == []
    assert isinstance(all_causes()[name].unmeasured(evidence), (str, type(None)))


def test_switches_and_inspection_that_claim_to_keep_the_arithmetic_do(record):
    plain = record(PRELUDE, TRAINING).output
    assert record(PRELUDE, TRAINING, inspect=True).output == plain
    for name, switch in all_switches().items():
        output = record(PRELUDE, TRAINING, settings={name: True}).output
        assert switch.changes_arithmetic or output == plain, name
