"""The driver fails a worker's recording in which most steps waited on a blocked call."""

import io
import json
import tarfile

import numpy as np
import pytest

from paceline.cluster.submission import unpack_recordings
from paceline.sandbox.network import blocked
from paceline.storage.recording.recording import Recording
from support import synthetic_recording


@pytest.mark.parametrize(("blocked_steps", "status"), [(5, "finished"), (35, "failed")])
def test_a_shipped_recording_is_judged_as_it_arrives(tmp_path, blocked_steps, status):
    on_worker = synthetic_recording(tmp_path / "worker", {"forward": np.full(40, 0.01)})
    attempt = {"destination": "store.example.org:443", "allowed_by": "store.example.org:443"}
    attempts = [json.dumps(attempt | {"time": end - 0.005}) + "\n" for end in on_worker.steps["end"][:blocked_steps]]
    (on_worker.folder / blocked.FILE).write_text("".join(attempts))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(on_worker.folder, "0001")

    unpack_recordings(packed.getvalue(), [(None, tmp_path / "0001")])

    assert Recording(tmp_path / "0001").info.status == status
