"""Which points of a long run go to MLflow."""

import numpy as np

from paceline.report.tracking import series
from paceline.report.tracking.live import LiveMetrics
from support import synthetic_recording


def test_a_long_run_sends_few_points_and_keeps_its_spike(tmp_path):
    seconds = np.full(300_000, 0.001)
    seconds[234_567] = 2
    points = series.step_points(synthetic_recording(tmp_path, {"forward": seconds}).step_table)
    rates = [point.step for point in points if point.key == "rate"]
    assert rates[:5000] == list(range(5000))
    assert len(rates) < 5500
    assert rates[-1] == 299_999
    assert max(point.value for point in points if point.key == "step_ms_max") == 2000


def test_points_sent_live_are_among_the_final_ones(tmp_path):
    recording = synthetic_recording(tmp_path, {"forward": np.random.default_rng(0).uniform(0.001, 0.002, 20_000)})
    final = set(series.step_points(recording.step_table))
    rows = tmp_path / "process-1-0" / "rows.bin"
    whole = rows.read_bytes()
    live_metrics = LiveMetrics(tmp_path, recording.info)
    for share in (0.01, 0.07, 0.2, 0.5, 0.9):
        rows.write_bytes(whole[: int(len(whole) * share)])
        live = set(live_metrics.new_points())
        assert live
        assert live <= final
