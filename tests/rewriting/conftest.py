import textwrap

import numpy as np
import pytest

from paceline.analysis.account import Account, Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core import serial
from paceline.core.values import Location
from paceline.core.workload import sources
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.prepare import Workload, prepare
from paceline.rewriting.project import Project
from support import synthetic_recording


@pytest.fixture
def rewritten(tmp_path, monkeypatch):
    """The file as each of a rewrite's patches would leave it."""
    monkeypatch.chdir(tmp_path)

    def run(rewrite, text, encode=str.encode, args=()):
        text, path = textwrap.dedent(text).lstrip("\n"), tmp_path / "train.py"
        path.write_bytes(encode(text.replace("  # here", "")))
        lines = [Location(str(path), at, "__getitem__", line.strip()) for at, line in enumerate(text.split("\n"), 1)]

        def first(word):
            return next((one for one in lines if word in one.text), None)

        events = [
            {"kind": "trained", "step": 1, "chain": list(filter(None, [first("update()")])), "site": first("optim.")},
            {"kind": "data_loading", "step": 1, "site": first("DataLoader("), "tensors": True},
        ]
        folder = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        recording = synthetic_recording(folder, {"forward": np.full(100, 0.01)}, serial.encode(events))
        program = sources.frozen(prepare(Workload(script="train.py", args=args)))
        evidence = Evidence(recording)
        evidence.account = Account(10, [Row(where=first("# here"), kind=Kind.MODEL, ms=10, share=1)])
        patches = list(rewrite(Project(program, evidence), first("# here")))
        contents = [splicing.spliced(program, one.text_edits)[str(path)] for one in patches]
        assert not any(splicing.clash(one.text_edits) for one in patches)
        assert all(compile(one, "train.py", "exec") for one in contents)
        return [one.decode() for one in contents] if encode is str.encode else contents

    return run
