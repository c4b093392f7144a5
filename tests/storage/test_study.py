"""A study on disk: what `resume` keeps, who may drive it, and its decisions."""

import json
from dataclasses import dataclass, field, replace

import pytest

from paceline import UsageError
from paceline.core import files
from paceline.storage.decisions import KEY_PREFIX, EngineDecisions
from paceline.storage.study import Driver, Study
from support import made_study, read, write_info


def study_with(tmp_path, *blocks):
    """Each block is a pair of runs, given as (status, whether it made a step); a pair may lack its second."""
    study = made_study(tmp_path, "compare")
    for block, runs in enumerate(blocks):
        for place, (status, stepped) in enumerate(runs):
            folder = study.folder / "runs" / f"{2 * block + place + 1:04}"
            (folder / "process-1-0").mkdir(parents=True)
            if stepped:
                (folder / "process-1-0" / "rows.bin").touch()
            write_info(folder, status=status, labels={"block": block, "block_size": 2})
    return study


WHOLE = [("finished", True), ("failed", False)]


@pytest.mark.parametrize(
    "spoiled",
    [
        pytest.param([("finished", True)], id="its partner never began"),
        pytest.param([("finished", True), ("running", True)], id="its partner was killed"),
        pytest.param([("finished", True), ("out_of_time", False)], id="the budget left its partner no step"),
    ],
)
def test_resuming_sets_aside_half_a_block_and_keeps_the_whole_ones(tmp_path, spoiled):
    study = study_with(tmp_path, WHOLE, spoiled)
    study.take_over()
    assert [folder.name for folder in study.usable_folders()] == ["0001", "0002"]
    assert [info.status for info in study.infos().values()][2:] == ["lost"] * len(spoiled)


def test_resuming_keeps_a_run_that_the_budget_cut_after_some_steps(tmp_path):
    study = study_with(tmp_path, [("finished", True), ("out_of_time", True)])
    study.take_over()
    assert len(study.usable_folders()) == 2


def test_a_study_has_one_driver_and_is_free_once_that_has_gone_whatever_the_host_was_called(tmp_path):
    study = study_with(tmp_path, WHOLE)
    files.write_json(study.folder / "study.json", replace(study.plan, driver=Driver(host="other")))
    with study.driven(), pytest.raises(UsageError, match="still running"), Study(study.folder).driven():
        pass
    assert not Study(study.folder).in_progress()


@dataclass
class SomeDecisions:
    """Decisions with a plain field, and one whose entries have keys of their own."""

    steps: int | None = None
    repeats: dict[str, int] = field(default_factory=dict, metadata={KEY_PREFIX: "repeats "})


def test_a_new_study_has_the_default_decisions(tmp_path):
    assert study_with(tmp_path).decisions(SomeDecisions) == SomeDecisions()


def test_only_what_is_decided_is_stored_beside_the_other_decisions(tmp_path):
    study = study_with(tmp_path)
    with study.deciding(EngineDecisions) as engine:
        engine.edited_files = ["train.py"]
    with study.deciding(SomeDecisions) as decisions:
        decisions.repeats["a"] = 3
    assert read(study.folder / "decisions.json")["decisions"] == {"edited": ["train.py"], "repeats a": 3}


def test_stored_decisions_are_read_by_their_keys_and_a_null_is_none(tmp_path):
    study = study_with(tmp_path)
    with study.deciding(SomeDecisions) as decisions:
        decisions.steps = 5
    path = study.folder / "decisions.json"
    stored = read(path)
    stored["decisions"] |= {"repeats ": 2, "repeats b": None}
    path.write_text(json.dumps(stored))
    assert study.decisions(SomeDecisions) == SomeDecisions(steps=5, repeats={"": 2})
