"""`paceline ui`: MLflow's own server or Optuna's dashboard, on this home's store and on loopback."""

import contextlib
import functools
import importlib.util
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
from collections.abc import Callable
from urllib.parse import quote

import psutil

from paceline.core.errors import PacelineError, UsageError
from paceline.core.redaction import redact
from paceline.report.tracking import lifeline, stores
from paceline.storage.study import Study

_FIRST_PORT = 5000
_START_SECONDS, _POLL_SECONDS = 120, 0.3
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(_FIRST_PORT, _FIRST_PORT + 50):
        with socket.socket() as trial, contextlib.suppress(OSError, OverflowError):
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            trial.bind(("127.0.0.1", port))
            return port
    raise UsageError(f"Port {wanted or _FIRST_PORT} is taken or not allowed. Give another with --port.")


def _runs_page(base: str, title: str) -> str | None:
    """The table of the study's runs; None while the server is still starting."""
    address = f"{base}/api/2.0/mlflow/experiments/get-by-name?experiment_name={quote(title, safe='')}"
    try:
        with _DIRECT.open(address, timeout=10) as answer:
            number = json.load(answer)["experiment"]["experiment_id"]
    except urllib.error.HTTPError:
        return f"{base}/#/experiments?workflowType=machine_learning"
    except OSError:
        return None
    return f"{base}/#/experiments/{number}/runs?workflowType=machine_learning"


def _answers(base: str) -> str | None:
    with contextlib.suppress(OSError), _DIRECT.open(f"{base}/api/studies", timeout=10):
        return f"{base}/dashboard"
    return None


def serve(study: Study, port: int | None, *, optuna: bool, storage: str | None, browser: bool) -> None:
    if optuna:
        _serve_dashboard(study, port, storage, browser)
        return
    uri = stores.tracking_uri(study.home)
    if uri.startswith(("http://", "https://")):
        print(f"The runs are on the MLflow server at {redact(uri)}")
        return
    own = stores.own_store(study.home)
    if own is not None and not own.exists():
        raise UsageError(f"{own} does not exist. `paceline report` builds it from the recordings.")
    port = _free_port(port)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--default-artifact-root", (study.home / "artifacts").as_uri()]
    environment = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **stores.OFFLINE}
    page = functools.partial(_runs_page, f"http://127.0.0.1:{port}", study.plan.title)
    _keep_serving("MLflow", ["-m", "mlflow", "server", *options], environment, study, page, browser)


def _serve_dashboard(study: Study, port: int | None, storage: str | None, browser: bool) -> None:
    if importlib.util.find_spec("optuna_dashboard") is None:
        raise UsageError("The Optuna dashboard is not installed. Run: pip install optuna-dashboard")
    if study.plan.command != "tune" and not (study.home / "optuna.db").exists():
        raise UsageError(f"{study.home} holds no Optuna study. `paceline tune SCRIPT` makes one.")
    url = (
        stores.optuna_url(study, storage)
        if study.plan.command == "tune"
        else stores.sqlite_uri(study.home / "optuna.db")
    )
    url = stores.absolute(url, study.plan.workloads[0].cwd)
    port = _free_port(port)
    # By the environment: other users can read a command line.
    code = f"import os, optuna_dashboard as d; d.run_server(os.environ['STORAGE'], host='127.0.0.1', port={port})"
    page = functools.partial(_answers, f"http://127.0.0.1:{port}")
    _keep_serving("The Optuna dashboard", ["-c", code], {"STORAGE": url}, study, page, browser)


def _keep_serving(
    name: str,
    words: list[str],
    environment: dict[str, str],
    study: Study,
    find_page: Callable[[], str | None],
    browser: bool,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryFile() as log:
        server = psutil.Popen(
            [sys.executable, "-I", lifeline.__file__, sys.executable, *words],
            env=os.environ | environment,
            cwd=study.home,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            deadline, page = time.monotonic() + _START_SECONDS, None
            while page is None and server.poll() is None and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                page = find_page()
            if page is not None:
                print(f"{name} is at {page}\nCtrl+C stops it.", flush=True)
                if browser:
                    webbrowser.open(page)
                # Not `wait()`: a signal that comes just before that blocks is not acted on until it returns.
                while server.poll() is None:
                    time.sleep(_POLL_SECONDS)
            log.seek(0)
            output = log.read().decode(errors="replace")
            end = "\n".join(output.splitlines()[-8:])
            raise PacelineError(f"{name} stopped.{stores.way_out(study.home, output)} The end of its output:\n{end}")
        except KeyboardInterrupt:
            return
        finally:
            with contextlib.suppress(psutil.Error):
                family = [*server.children(recursive=True), server]
                for member in family:
                    with contextlib.suppress(psutil.Error):
                        member.kill()
                psutil.wait_procs(family, timeout=5)
