"""Pickle a workload that is a function, so that it can be sent to a fresh process."""

import io
import operator
import types
from typing import Any

from paceline.core.errors import UsageError

_NAMELESS_FILE = "<nameless>"


def pickle_function(function: object, name: str) -> bytes:
    import cloudpickle  # only a workload that is a function pays for this import

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """cloudpickle forgets which file a function is from, and without that no line can be named. This keeps it."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.CodeType) and value.co_filename != _NAMELESS_FILE:
                restore_file = operator.methodcaller("replace", co_filename=value.co_filename)
                return restore_file, (value.replace(co_filename=_NAMELESS_FILE),)
            return super().reducer_override(value)

    buffer = io.BytesIO()
    try:
        Pickler(buffer).dump(function)
    except Exception as error:
        raise UsageError(
            f"{name} cannot be sent to a fresh process: {error}. "
            "Open files, locks and connections inside the function, not around it."
        ) from None
    return buffer.getvalue()
