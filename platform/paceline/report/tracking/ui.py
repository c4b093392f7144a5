"""`paceline ui`: run MLflow's own server or Optuna's dashboard, on this home's store and on loopback."""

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
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import psutil

from paceline.core.errors import PacelineError, UsageError
from paceline.core.redaction import redact
from paceline.report.tracking import lifeline, stores
from paceline.storage.study import Study

_DEFAULT_PORTS = range(5000, 5050)  # from MLflow's usual one
_START_TIMEOUT_SECONDS = 120  # MLflow starts slowly on a busy machine
_REQUEST_TIMEOUT_SECONDS = 10
_KILL_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.3
_OUTPUT_TAIL_LINES = 8
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True, kw_only=True)
class _Server:
    name: str
    python_arguments: list[str]
    environment: dict[str, str]
    find_page: Callable[[], str | None]  # returns the address to open, or None while the server is starting


def serve(study: Study, port: int | None, *, optuna: bool, storage: str | None, browser: bool) -> None:
    """Serve until Ctrl+C. If the runs are on a remote MLflow server, only print its address."""
    if optuna:
        _run(_optuna_dashboard(study, port, storage), study.home, open_browser=browser)
        return
    uri = stores.tracking_uri(study.home)
    if uri.startswith(("http://", "https://")):
        print(f"The runs are on the MLflow server at {redact(uri)}")
        return
    _run(_mlflow_server(study, port, uri), study.home, open_browser=browser)


def _mlflow_server(study: Study, wanted_port: int | None, uri: str) -> _Server:
    own_store = stores.own_store(study.home)
    if own_store is not None and not own_store.exists():
        raise UsageError(f"{own_store} does not exist. `paceline report` builds it from the recordings.")
    port = _free_port(wanted_port)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    options += ["--default-artifact-root", (study.home / "artifacts").as_uri()]
    return _Server(
        name="MLflow",
        python_arguments=["-m", "mlflow", "server", *options],
        environment={"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **stores.OFFLINE},
        find_page=functools.partial(_mlflow_page, f"http://127.0.0.1:{port}", study.plan.title),
    )


def _optuna_dashboard(study: Study, wanted_port: int | None, storage: str | None) -> _Server:
    if importlib.util.find_spec("optuna_dashboard") is None:
        raise UsageError("The Optuna dashboard is not installed. Run: pip install optuna-dashboard")
    if study.plan.command == "tune":
        url = stores.optuna_url(study, storage)
    elif (study.home / "optuna.db").exists():
        url = stores.sqlite_uri(study.home / "optuna.db")
    else:
        raise UsageError(f"{study.home} holds no Optuna study. `paceline tune SCRIPT` makes one.")
    port = _free_port(wanted_port)
    # The URL may hold a password, so it goes by the environment: other users can read a command line.
    code = f"import os, optuna_dashboard as d; d.run_server(os.environ['STORAGE'], host='127.0.0.1', port={port})"
    return _Server(
        name="The Optuna dashboard",
        python_arguments=["-c", code],
        environment={"STORAGE": stores.absolute(url, study.plan.workloads[0].cwd)},
        find_page=functools.partial(_dashboard_page, f"http://127.0.0.1:{port}"),
    )


def _free_port(wanted: int | None) -> int:
    candidates = [wanted] if wanted else list(_DEFAULT_PORTS)
    for port in candidates:
        with socket.socket() as listener, contextlib.suppress(OSError, OverflowError):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            listener.bind(("127.0.0.1", port))
            return port
    raise UsageError(f"Port {candidates[0]} is taken or not allowed. Give another with --port.")


def _mlflow_page(base_url: str, title: str) -> str | None:
    """Find the table of the study's runs, or else the list of experiments."""
    url = f"{base_url}/api/2.0/mlflow/experiments/get-by-name?experiment_name={quote(title, safe='')}"
    try:
        with _WITHOUT_PROXY.open(url, timeout=_REQUEST_TIMEOUT_SECONDS) as response:
            experiment_id = json.load(response)["experiment"]["experiment_id"]
    except urllib.error.HTTPError:
        return f"{base_url}/#/experiments?workflowType=machine_learning"
    except OSError:
        return None
    return f"{base_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def _dashboard_page(base_url: str) -> str | None:
    with contextlib.suppress(OSError), _WITHOUT_PROXY.open(f"{base_url}/api/studies", timeout=_REQUEST_TIMEOUT_SECONDS):
        return f"{base_url}/dashboard"
    return None


def _run(server: _Server, home: Path, *, open_browser: bool) -> None:
    """Run the server until Ctrl+C or SIGTERM. If it ends by itself, that is an error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            [sys.executable, "-I", lifeline.__file__, sys.executable, *server.python_arguments],
            env=os.environ | server.environment,
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            page = _wait_for_page(server, process)
            if page is not None:
                print(f"{server.name} is at {page}\nCtrl+C stops it.", flush=True)
                if open_browser:
                    webbrowser.open(page)
                # Not `wait()`: a signal that comes just before that blocks is not acted on until it returns.
                while process.poll() is None:
                    time.sleep(_POLL_SECONDS)
            log.seek(0)
            output = log.read().decode(errors="replace")
            tail = "\n".join(output.splitlines()[-_OUTPUT_TAIL_LINES:])
            raise PacelineError(
                f"{server.name} stopped.{stores.advice_for(home, output)} The end of its output:\n{tail}"
            )
        except KeyboardInterrupt:
            return
        finally:
            _kill_tree(process)


def _wait_for_page(server: _Server, process: psutil.Popen) -> str | None:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        page = server.find_page()
        if page is not None:
            return page
    return None


def _kill_tree(root: psutil.Process) -> None:
    with contextlib.suppress(psutil.Error):
        processes = [*root.children(recursive=True), root]
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=_KILL_TIMEOUT_SECONDS)
