"""`paceline report` on torch.profiler's traces."""

import functools
import gzip
import json
import random
import resource
import tomllib

import pytest

from paceline.commands.traces import command
from paceline.core.errors import UsageError
from paceline.storage.recording import trace_files
from support import paceline, read
from timelines import REAL, Trace, needs_real_traces

EXPECTED = tomllib.loads((REAL / "expected.toml").read_text()) if REAL.is_dir() else {"none": {}}


def report(home, *paths):
    return command.report(list(map(str, paths)), str(home), None).to_dict()


def simple(trace, us=1000, **options):
    trace.op("aten::mm", "gemm", us, host=1000, waits=True, **options)


@needs_real_traces
@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_trace_gives_the_reference_figures_and_an_account_that_sums_up(tmp_path, name):
    result, expected = report(tmp_path, REAL / name), EXPECTED[name]
    found = result["gpu"] | {"data_wait_share": result["phases"]["data"]}
    shares = {key: value for key, value in expected.items() if key.endswith("share")}
    assert {key: found[key] for key in shares} == pytest.approx(shares, abs=0.002)
    assert result["steps"] == expected["steps"]
    assert sum(row["share"] for row in result["account"]) == pytest.approx(1, abs=1e-3)
    assert sum(row["share"] for row in found["idle"]) == pytest.approx(found["idle_share"], abs=1e-3)
    if "cut off" in str(result["notes"]):
        assert result["step_ms"] == pytest.approx(2 * expected["mean_step_ms"], rel=0.02)
    else:
        assert result["step_ms"] == pytest.approx(expected.get("mean_step_ms"), abs=0.1)


@needs_real_traces
def test_a_loader_with_no_workers_is_the_top_finding_and_one_with_four_is_none(tmp_path):
    none, four = report(tmp_path, *(REAL / f"resnet50_{n}_workers.json.gz" for n in ("no", "four")))["traces"]
    top = none["findings"][0]
    assert (top["cause"], top["status"], top["where"]["line"]) == ("data_loading", "located", 42)
    assert "data_loading" not in [finding["cause"] for finding in four["findings"]]
    # Line 46 is the forward pass, which made the nodes.
    assert four["account"][0]["where"]["line"] == 46
    assert "backward" in four["account"][0]["detail"]


@needs_real_traces
def test_ranks_are_listed_and_led_by_the_one_that_waits_least(tmp_path):
    result = report(tmp_path, REAL / "job128_rank1.json.gz", REAL / "job128_rank0.json.gz")
    assert [trace["rank"] for trace in result["traces"]] == [0, 1]
    assert result["rank"] == 1
    assert 0 < result["waiting_share"] < 1
    assert result["straggler"] == (1 if result["waiting_share"] >= 0.15 else None)
    assert "exposed_communication" in [finding["cause"] for finding in result["findings"]]


@pytest.mark.parametrize("seed", range(5))
def test_any_overlap_of_streams_gives_an_account_that_sums_up(tmp_path, seed):
    rng, names = random.Random(seed), ["gemm", "ncclKernel", "Memcpy HtoD (Pinned -> Device)"]

    def step(trace):
        for _ in range(30):
            options = {"stream": rng.randrange(3), "host": rng.randrange(1, 300), "waits": rng.random() < 0.1}
            trace.op("aten::add", rng.choice(names), rng.randrange(500), **options)

    trace = Trace().steps(step, 2)
    trace.now += 700  # between two cycles of a schedule
    found = trace.steps(step, 2).read(tmp_path)
    communicating = sum(row.share for row in found.account.rows if row.what == "communication")
    assert sum(row.share for row in found.account.rows) == pytest.approx(1)
    assert communicating == pytest.approx(found.shares.exposed_communication_share)


def test_of_several_devices_the_busiest_is_described_and_the_others_are_named(tmp_path):
    def step(trace):
        simple(trace)
        simple(trace, 7000, device=1)

    result = report(tmp_path, Trace().steps(step).write(tmp_path / "a.json"))
    assert result["gpu"]["busy_share"] == pytest.approx(0.7, abs=0.01)
    assert "0 is busy 10%" in str(result["notes"])


def test_a_trace_of_kernels_alone_gives_the_shares_and_says_what_it_lacks(tmp_path):
    trace = Trace().steps(simple)
    trace.events = [event for event in trace.events if event["cat"] in ("kernel", "cuda_runtime")]
    result = report(tmp_path, trace.write(tmp_path / "a.json"))
    assert result["gpu"]["busy_share"] == pytest.approx(4 / 7, abs=0.01)
    assert result["step_ms"] is None
    assert set(result["phases"].values()) == {None}
    assert "ProfilerActivity.CPU" in str(result["notes"])


@pytest.mark.trains
@pytest.mark.parametrize("marks", [True, False])
def test_the_installed_profiler_on_a_cpu_is_read_from_its_folder(tmp_path, marks):
    import torch

    model = torch.nn.Linear(512, 512)
    optimizer, rows = torch.optim.SGD(model.parameters(), lr=0.1), torch.randn(2048, 512)

    def forward():
        return model(rows).sum()

    schedule = torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1) if marks else None
    ready = torch.profiler.tensorboard_trace_handler(str(tmp_path / "log"), use_gzip=True)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=ready, with_stack=True) as profiler:
        for _ in range(4):
            forward().backward()
            optimizer.step()
            profiler.step()
    (tmp_path / "log" / "config.json").write_text("{}")
    done = paceline("report", "--json", "out.json", "log", cwd=tmp_path)
    result = read(tmp_path / "out.json")
    top = next(row for row in result["account"] if row["kind"] == "model")
    assert (result["steps"], result["gpu"], top["where"]["text"]) == (3, None, "in forward"), done.stdout
    assert "backward" in top["detail"]
    assert "forward" in top["detail"]


@pytest.mark.trains
def test_the_page_shows_the_lanes_and_keeps_names_as_text(tmp_path, page):
    name = "aten::<img src=x onerror=alert(1)>"
    trace = Trace().steps(lambda trace: trace.op(name, "gemm", 1000, host=1000, waits=True)).write(tmp_path / "a.json")
    assert "\\<img" in command.report([str(trace)], str(tmp_path), None).to_markdown()
    page.goto((tmp_path / "traces" / "a" / "report.html").as_uri())
    lane, bar = (
        page.locator(selector).last.bounding_box() for selector in (".lanes svg", "rect.is-compute[height='1.0']")
    )
    assert bar["width"] / lane["width"] == pytest.approx(0.5, abs=0.02)
    assert name in page.inner_text("main")
    assert page.locator("img").count() == 0


WHOLE = json.dumps({"traceEvents": Trace().steps(simple).events}).encode()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", WHOLE[:-30], "cut off"),
        ("a.json.gz", gzip.compress(WHOLE)[:-30], "cut off"),
        ("a.json.gz", WHOLE, "no profiler trace"),
        ("a.json", b'{"steps": 3}', "no profiler trace"),
        ("a.json", b"[" * 100_000, "no profiler trace"),
        ("a.json", b'{"traceEvents": [{"ph": "X", "name": "paint", "ts": 1, "dur": 2}]}', "no operator"),
        ("a.txt", b"\xff\xfe", "no profiler trace"),
        ("missing.json", None, "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=words):
        report(tmp_path, tmp_path / name)


@pytest.mark.parametrize("filling", [b"{},", b"   "], ids=["many events", "many bytes"])
def test_a_small_file_that_unpacks_beyond_a_memory_cap_is_refused(tmp_path, filling):
    pieces = [gzip.compress(b'{"traceEvents":['), *[gzip.compress(filling * (1 << 22))] * 120, gzip.compress(b"{}]}")]
    (tmp_path / "a.json.gz").write_bytes(b"".join(pieces))
    cap = functools.partial(resource.setrlimit, resource.RLIMIT_AS, (4 << 30, 4 << 30))
    done = paceline("report", "a.json.gz", cwd=tmp_path, preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": "1"})
    assert done.returncode == 2
    assert done.stderr.startswith("paceline: a.json.gz takes more memory to read than")


def test_ids_may_use_all_64_bits(tmp_path):
    trace = json.loads(WHOLE)
    for details in (event.get("args", {}) for event in trace["traceEvents"]):
        if "correlation" in details:
            details["correlation"] = 2**64 - 1 - details["correlation"]
    for name, content in (("small.json", WHOLE), ("large.json", json.dumps(trace).encode())):
        (tmp_path / name).write_bytes(content)
    small, large = (trace_files.read(tmp_path / name) for name in ("small.json", "large.json"))
    assert len(large.work.merge(large.calls, on="correlation")) == len(small.work) > 0


def test_a_byte_order_mark_and_stray_bytes_change_nothing(tmp_path):
    (tmp_path / "a.json").write_bytes(b"\xef\xbb\xbf" + WHOLE.replace(b"gemm", b"ge\xffmm"))
    assert report(tmp_path, tmp_path / "a.json")["gpu"]["busy_share"] == pytest.approx(0.5, abs=0.01)
