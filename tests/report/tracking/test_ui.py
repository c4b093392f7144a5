"""`paceline ui` in a real browser."""

import re
import subprocess

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from paceline.core import files
from paceline.report.tracking.view import View
from support import alive, command, made_study, synthetic_recording, wait_for


@pytest.mark.slow
def test_selecting_two_runs_overlays_their_rate_curves(tmp_path, page):
    study = made_study(tmp_path / "a home", "retrain", {"settings": {}})
    for name, growth in (("0001", 0), ("0002", 0.02)):
        synthetic_recording(study.folder / "runs" / name, {"forward": 0.001 * (1 + growth * np.arange(200))})
    files.write_json(study.folder / "result.json", {"text": "made up", "status": "finished"})
    View(study).sync()

    server = subprocess.Popen(command("ui", "--no-browser", "--home", study.home), stdout=subprocess.PIPE, text=True)
    try:
        page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
        family = psutil.Process(server.pid).children(recursive=True)
        page.locator(f"[role=row]:has-text('{study.name}') button").first.click()
        for name in ("a 0001", "a 0002"):
            row = page.locator(f"[role=row]:has-text('{name}')").get_attribute("row-index")
            page.locator(f"[role=row][row-index='{row}'] input[type=checkbox]").first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        page.get_by_role("link", name="rate", exact=True).click()
        # MLflow draws each run twice: as it is, and smoothed.
        curves = page.locator(".scatterlayer .trace .js-line")
        expect(curves).to_have_count(4, timeout=30_000)
        assert len({curve.get_attribute("d") for curve in curves.all()}) >= 2
    finally:
        server.kill()
        server.communicate()
    wait_for(lambda: not alive(family), 10)
