"""Unpickle a workload that is a function, in the measured process.

A pickle refers to a class or a function by the module that defines it, and a stored study can outlive that module.
So Paceline's own objects are looked up by their public names, in `paceline.__all__`, which do not change.
"""

import functools
import importlib
import io
import pickle
import types
from typing import Any

import paceline


def unpickle_function(pickled: bytes) -> Any:
    """Load a function that any release of Paceline has pickled. cloudpickle must be importable, or already imported."""
    try:
        return _PublicNameUnpickler(io.BytesIO(pickled)).load()
    except _MissingInternalError:
        # The only public object that holds internal ones is a `Result`, which can be read again from its study.
        unpickler = _ResultUnpickler(io.BytesIO(pickled))
        function = unpickler.load()
        if not unpickler.reopen_results():
            raise
        return function


class _MissingInternalError(pickle.UnpicklingError):
    """A pickle refers to a part of Paceline that is not public, and is no longer where it was."""


class _PublicNameUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":  # how cloudpickle stores a module
            return _import_module
        if not module.startswith("paceline."):
            return super().find_class(module, name)
        if name.partition(".")[0] in dir(paceline):
            return functools.reduce(getattr, name.split("."), paceline)
        return self.find_internal(module, name)

    def find_internal(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError) as error:
            raise _MissingInternalError(
                f"The function refers to {module}.{name}, which cannot be loaded ({error}). Start the study anew."
            ) from None


class _ResultUnpickler(_PublicNameUnpickler):
    """Loads each of Paceline's internal objects as a stand-in, so that the `Result` that holds it can be replaced."""

    def find_internal(self, module: str, name: str) -> Any:
        return _StandIn

    def reopen_results(self) -> bool:
        """Read each loaded `Result` again from its study's folder. Returns whether there was one."""
        # Looked up by name, since the measured process must not import what these need unless it uses them.
        result_class, load = getattr(paceline, "Result"), getattr(paceline, "load")  # noqa: B009
        results = [value for value in self.memo.copy().values() if type(value) is result_class]
        for result in results:
            result.__dict__ = vars(load(vars(result)["_study"].folder))
        return bool(results)


class _StandIn:
    """Accepts whatever a pickle builds an object from, and keeps only its attributes."""

    def __init__(self, *_arguments: object, **_keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def _import_module(name: str) -> types.ModuleType:
    """Import a module that a pickle names. One of Paceline's that is gone yields the package itself.

    If a function uses `paceline` and any attribute named like a submodule, as in `future.result()`, cloudpickle
    stores that submodule too. The function does not need it.
    """
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("paceline."):
            raise
        return paceline
