"""`paceline.experiment`, the command line of the scripts in experiments/.

this line of the help
is not refilled
"""

import json
import sys
from types import SimpleNamespace

import pytest

import paceline


def run_experiment(main, words, monkeypatch):
    """Return the exit code."""
    monkeypatch.setattr(sys, "argv", ["decay.py", *words])
    with pytest.raises(SystemExit) as caught:
        paceline.experiment(main)
    return caught.value.code


def stub_result(folder, **fields):
    return SimpleNamespace(folder=folder, to_dict=lambda: {"runs": {"finished": 2}, **fields})


def lacks_permission(home, full):
    raise PermissionError(13, "Permission denied", home)


def test_the_json_merges_the_results(tmp_path, monkeypatch):
    def main(home, full):
        return f"{home} {full}", [
            stub_result(tmp_path, command="compare", arms=["a"]),
            stub_result(tmp_path, command="compare", arms=["b"]),
            stub_result(tmp_path, command="tune", arms=["tuned"], best={"threads": 1}),
        ]

    assert run_experiment(main, ["--home", "there", "--full", "--json", str(tmp_path / "out.json")], monkeypatch) == 0
    assert json.loads((tmp_path / "out.json").read_text()) == {
        "command": "compare",
        "arms": ["a", "b"],
        "runs": {"finished": 6},
        "best": {"threads": 1},
        "answer": "there True",
        "studies": [tmp_path.name] * 3,
    }


def test_the_help_is_the_scripts_docstring_as_written(monkeypatch, capsys):
    assert run_experiment(lacks_permission, ["--help"], monkeypatch) == 0
    assert "this line of the help\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"), [(["--ful"], "See: decay.py --help"), (["--home", "there"], "Cannot use there")]
)
def test_a_mistake_gets_one_message(words, message, monkeypatch, capsys):
    assert run_experiment(lacks_permission, words, monkeypatch) == 2
    assert message in capsys.readouterr().err
