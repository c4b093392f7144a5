import pytest

from paceline.cli import arguments, main
from support import write_script


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("run missing.py", 2, "No such script: missing.py"),
        ("run python train.py", 2, "Leave out the word python"),
        ("retrain broken.py", 1, "broken.py:1: SyntaxError"),
        ("run --set treads=1 train.py", 2, "Did you mean threads?"),
        ("run --set threads train.py", 2, "NAME=VALUE"),
        ("run --set restart_every=3 train.py", 2, "paceline retrain"),
        ("run --set device=cuda:99 train.py", 2, "the devices here are: cpu"),
        ("run --home train.py/home train.py", 2, "Give --home a folder"),
        ("run --json train.py/out.json train.py", 2, "Give --json a file"),
        ("run --steps 0 train.py", 2, "steps must be a whole number"),
        ("run --budget nan train.py", 2, "budget must be"),
        ("run --python nowhere train.py", 2, "No Python at nowhere"),
        ("run --settings none.toml train.py", 2, "none.toml"),
        ("retrain --times 1 train.py", 2, "times must be"),
        ("retrain --home ~nobody-here/x train.py", 2, "the name of no user"),
        ("run --python /bin/true train.py", 2, "does not run as Python"),
        pytest.param(f"retrain --max-memory {'9' * 400} train.py", 2, "such as 8GB", id="400 digits"),
        ("run", 2, "SCRIPT"),
        ("attach 99999999", 2, "There is no process 99999999"),
        ("attach train.py", 2, "PID"),
        ("attach --seconds nan 1", 2, "--seconds must be from 1"),
        ("report", 2, "No study in .paceline"),
        ("ui", 2, "No study in .paceline"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(words, code, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_script(tmp_path, "print('ran')")
    write_script(tmp_path, "def (", name="broken.py")
    with pytest.raises(SystemExit) as caught:
        main(words.split())
    assert caught.value.code == code
    error = capsys.readouterr().err
    assert message in error
    assert error.count("paceline: ") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.py", "train.py"]


def test_an_option_after_the_script_is_pointed_out_unless_the_script_takes_it(tmp_path):
    script = write_script(tmp_path, "parser.add_argument('--steps')")
    given = arguments.parse(["tune", str(script), "--steps", "3", "--epochs", "2", "--trials=5", "--json", "out.json"])
    assert arguments.misplaced(given) == ["--trials", "--json"]
