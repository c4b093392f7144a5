"""Settings, search spaces and sizes, as people type them."""

import pytest

from paceline import UsageError
from paceline.rules import parsing, settings_file
from paceline.rules.setting import Range


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_settings_file_is_read_as_people_type_it(tmp_path, encoding):
    text = '[Settings]\r\nThreads = "2"\r\nDTYPE = "BF16"\r\nbatch-size = 64.0\r\nnum_workers = 0\r\n'
    (tmp_path / "s.toml").write_bytes(text.encode(encoding))
    assert parsing.parse(tmp_path / "s.toml") == {"threads": 2, "dtype": "bfloat16", "batch_size": 64, "workers": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thread = 2", "Unknown setting 'thread'. Did you mean threads?"),
        ("threads = 0", "threads must be a whole number from 1"),
        ("threads = true", "threads must be a whole number"),
        ('dtype = "int8"', "float32, bfloat16 or float16"),
        ("threads = 1\nTHREADS = 2", "given twice"),
        ("threads: 2", "not valid TOML"),
        ("version = 2", "Upgrade Paceline"),
        pytest.param("threads = " + "[" * 5000, "not valid TOML", id="nested"),
        pytest.param("threads = " + "9" * 5000, "not valid TOML", id="long"),
    ],
)
def test_a_mistake_names_the_file_and_the_way_out(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(UsageError, match=r"s\.toml") as caught:
        parsing.parse(tmp_path / "s.toml")
    assert message in str(caught.value)


def test_booleans_may_be_typed_as_in_python_and_text_stays_as_typed(tmp_path):
    (tmp_path / "s.toml").write_text(
        "quiet_gc = True  # it's True\nflag = 'True'\nTAG = \"a \\\" FALSE\"\nper_epoch = 2"
    )
    parsed = parsing.parse(tmp_path / "s.toml", own=["flag", "tag", "per-epoch"])
    assert parsed == {"quiet_gc": True, "flag": "True", "tag": 'a " FALSE', "per-epoch": 2}


@pytest.mark.parametrize(
    "typed",
    [
        b'\xef\xbb\xbfThreads = [1, "2"]\r\nDTYPE = ["BF16", "fp32"]\r\n',
        b'[space]\nnum-threads = "1, 2"\ndtype = ["torch.bfloat16", "float32", "bf16"]\n',
        'threads = [1, 2]\ndtype = ["bf16", "float32"]'.encode("utf-16"),
    ],
)
def test_a_space_file_is_read_as_people_type_it(tmp_path, typed):
    (tmp_path / "space.toml").write_bytes(typed)
    assert parsing.parse_space(tmp_path / "space.toml", ()) == {"threads": [1, 2], "dtype": ["bfloat16", "float32"]}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("treads = [1]", "Did you mean threads"),
        ("threads = [0, 1]", "threads must be a whole number from 1"),
        ('dtype = ["int8"]', "float32, bfloat16 or float16"),
        ("threads = []", "threads needs from 1"),
        ("threads = {low = 4, high = 2}", "its low, 4, above its high"),
        ("dtype = {low = 16, high = 32}", "dtype must be a list, or a range"),
        ("workers = {low = 0, high = 4, log = true}", "above 0"),
        ("replay_batch = [true, false]", "serves only to measure"),
        ("", "empty"),
    ],
)
def test_a_wrong_space_is_refused_by_file_and_key(tmp_path, typed, message):
    (tmp_path / "space.toml").write_text(typed)
    with pytest.raises(UsageError, match=rf"space\.toml: .*{message}"):
        parsing.parse_space(tmp_path / "space.toml", ())


def test_a_range_may_have_a_min_and_a_max():
    assert parsing.parse_space({"threads": {"Min": 1, "max": 8, "log": True}}, ()) == {"threads": Range(1, 8, True)}


def test_written_settings_are_read_back(tmp_path):
    settings = {"threads": 2, "dtype": "bfloat16", "quiet_gc": True}
    (tmp_path / "settings.toml").write_text(settings_file.to_toml(settings))
    assert parsing.parse(tmp_path / "settings.toml") == settings


@pytest.mark.parametrize(("typed", "size_bytes"), [("8GB", 8 << 30), ("1.5 MiB", 3 << 19), (1 << 21, 1 << 21)])
def test_a_size_is_read_in_powers_of_1024(typed, size_bytes):
    assert parsing.parse_size("max_memory", typed) == size_bytes
