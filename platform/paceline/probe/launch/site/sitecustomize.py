"""Python imports this at start-up when the runner has put its folder on PYTHONPATH.

That is how an ordinary `python SCRIPT`, and every rank or worker it starts, gets the probe. The
script may start any other Python too, so the syntax here is kept old.
"""

import os
import sys


def _start():  # type: ignore[no-untyped-def]
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if path != here]
    sys.path_importer_cache.pop(here, None)
    if sys.version_info >= (3, 10):  # noqa: UP036
        from importlib import util

        # By path: the script's environment need not have Paceline, and must not gain its neighbours.
        package = os.path.dirname(os.path.dirname(os.path.dirname(here)))
        spec = util.spec_from_file_location("paceline", os.path.join(package, "__init__.py"))
        assert spec is not None
        assert spec.loader is not None
        sys.modules["paceline"] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)

        from paceline.probe.launch import main as launch

        launch.install_from_environment()

    # Hand over to the sitecustomize that this one hides, if there is one.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    _start()  # type: ignore[no-untyped-call]
