"""What every setting has to keep to."""

import pytest

from paceline.core.change import NO_CHANGE
from paceline.rules import parsing
from paceline.rules.setting import Setting, all_settings
from support import PRELUDE

ON_OR_OFF = [name for name, setting in all_settings().items() if setting.parse.__func__ is Setting.parse.__func__]
TRAINING = """
optimizer = torch.optim.Adam(model.parameters())
print([update(optimizer, *batch) for _ in range(5) for batch in DataLoader(TensorDataset(x, y), batch_size=8)])
"""


@pytest.mark.parametrize("name", all_settings())
def test_it_refuses_nonsense_and_can_be_written_as_code(name):
    with pytest.raises(parsing.UsageError, match=f"{name} must be"):
        parsing.parse({name: "nonsense"})
    assert all_settings()[name].as_code(1, NO_CHANGE)


def test_inspection_and_the_settings_that_claim_to_keep_the_arithmetic_do(record):
    plain = record(PRELUDE, TRAINING).output
    assert record(PRELUDE, TRAINING, inspect=True).output == plain
    for name in ON_OR_OFF:
        output = record(PRELUDE, TRAINING, settings={name: "on"}).output
        assert all_settings()[name].changes_arithmetic or output == plain, name
