"""`paceline ui`: MLflow's own server, on this home's store and on loopback."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import webbrowser
from urllib.parse import quote

import psutil

from paceline.errors import PacelineError, UsageError
from paceline.tracking import store
from paceline.tracking.study import Study

_FIRST_PORT = 5000
_START_SECONDS = 120


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(_FIRST_PORT, _FIRST_PORT + 50):
        with socket.socket() as trial, contextlib.suppress(OSError, OverflowError):
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            trial.bind(("127.0.0.1", port))
            return port
    raise UsageError(f"Port {wanted or _FIRST_PORT} is taken or not allowed. Give another with --port.")


def _runs_page(base: str, title: str) -> str | None:
    """The table of the study's runs; None while the server is still starting."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    address = f"{base}/api/2.0/mlflow/experiments/get-by-name?experiment_name={quote(title, safe='')}"
    try:
        with direct.open(address, timeout=10) as answer:
            number = json.load(answer)["experiment"]["experiment_id"]
    except urllib.error.HTTPError:
        return f"{base}/#/experiments?workflowType=machine_learning"
    except OSError:
        return None
    return f"{base}/#/experiments/{number}/runs?workflowType=machine_learning"


def serve(study: Study, port: int | None, *, browser: bool) -> None:
    uri = store.tracking_uri(study.home)
    if uri.startswith(("http://", "https://")):
        print("The runs are on the MLflow server that MLFLOW_TRACKING_URI names. Open that address.")
        return
    own = store.own_store(study.home)
    if own is not None and not own.exists():
        raise UsageError(f"{own} does not exist. `paceline report` builds it from the recordings.")
    port = _free_port(port)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--default-artifact-root", (study.home / "artifacts").as_uri()]
    environment = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryFile() as log:
        server = psutil.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            env={**os.environ, **store.OFFLINE, **environment},
            cwd=study.home,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            deadline, page = time.monotonic() + _START_SECONDS, None
            while page is None and server.poll() is None and time.monotonic() < deadline:
                time.sleep(0.3)
                page = _runs_page(f"http://127.0.0.1:{port}", study.plan["title"])
            if page is not None:
                print(f"MLflow is at {page}\nCtrl+C stops it.", flush=True)
                if browser:
                    webbrowser.open(page)
                server.wait()
            log.seek(0)
            end = "\n".join(log.read().decode(errors="replace").splitlines()[-8:])
            raise PacelineError(f"MLflow's server stopped. The end of its output:\n{end}")
        except KeyboardInterrupt:
            return
        finally:
            with contextlib.suppress(psutil.Error):
                family = [*server.children(recursive=True), server]
                for member in family:
                    with contextlib.suppress(psutil.Error):
                        member.kill()
                psutil.wait_procs(family, timeout=5)
