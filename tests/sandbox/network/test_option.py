"""--allow-host, and studies of a script that writes to a service."""

import subprocess
import sys

import pytest

from paceline.cluster.multi_node import peers_of
from paceline.core.errors import UsageError
from paceline.core.workload.launchers import Peer
from paceline.sandbox.network import allowed
from support import PRELUDE, SGD, paceline, write_script


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" S3.Example.com. ", ("s3.example.com",)),
        ("a.example, b.example:9000", ("a.example", "b.example:9000")),
        ("postgresql://me:hunter2@db:5432/runs", ("db:5432",)),
        ("[::1]:80", ("[::1]:80",)),
        ("::1", ("::1",)),
        ("10.1.2.3/8", ("10.0.0.0/8",)),
        ("*.example.com", ("*.example.com",)),
        ("unix:///nowhere/db.sock", ("/nowhere/db.sock",)),
        ("ALL", ("all",)),
    ],
)
def test_values_are_read_as_people_type_them(typed, stored):
    assert allowed.parse([typed]) == stored


@pytest.mark.parametrize("typed", ["", "host:port", "host:70000", "two words", "*", "10.0.0.0/8:5432"])
def test_a_value_that_names_no_host_is_refused(typed):
    with pytest.raises(UsageError, match="takes HOST"):
        allowed.parse([typed])


def test_a_jobs_ranks_reach_each_other_and_not_the_services_beside_them():
    first = Peer(addresses=("10.0.0.1", "127.0.0.1"), first_port=30000, last_port=60000, taken_ports=(40000,))
    second = Peer(addresses=("10.0.0.2", "127.0.0.1"), first_port=30000, last_port=60000, taken_ports=())
    peers = peers_of(1, [first, second], "10.0.0.1", 29999)
    tried = [("10.0.0.1", 29999), ("10.0.0.1", 45000), ("10.0.0.1", 40000), ("10.0.0.1", 5432), ("127.0.0.1", 45000)]
    assert [address for address in tried if any(peer.is_rank_at(*address) for peer in peers)] == tried[:2]


# A process can have only one supervisor, so under another's Paceline cannot be one.
UNDER_ANOTHER_FILTER = """
import sys
from paceline.cli import main
from paceline.sandbox.network import seccomp
from paceline.sandbox import bpf
bpf.install([bpf.returning(bpf.ALLOW)], seccomp._NEW_LISTENER)
main(sys.argv[1:])
"""


def test_where_the_network_cannot_be_closed_no_study_starts(tmp_path):
    command = [sys.executable, "-c", UNDER_ANOTHER_FILTER, "diagnose", write_script(tmp_path, PRELUDE)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "give --allow-host all" in done.stderr
    assert not (tmp_path / ".paceline").exists()


@pytest.mark.slow
def test_a_study_leaves_a_store_alone_until_it_is_allowed(tmp_path, service):
    store = service()
    uploads = f"""
        import contextlib, urllib.request
        for step in range(300):
            update(optimizer)
            if step % 100 == 99:
                with contextlib.suppress(OSError):
                    urllib.request.urlopen("http://127.0.0.1:{store.port}", b"weights")
    """
    write_script(tmp_path, PRELUDE, SGD, uploads)
    option = f"--allow-host 127.0.0.1:{store.port}"
    closed = paceline("diagnose", "--budget", 30, "train.py", cwd=tmp_path)
    assert store.hits == 0
    assert option in " ".join(closed.stdout.split())
    opened = paceline("diagnose", "--budget", 30, *option.split(), "train.py", cwd=tmp_path)
    assert opened.returncode == 0, opened.stderr
    assert store.hits > 0
