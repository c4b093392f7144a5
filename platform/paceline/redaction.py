"""Keep secrets out of whatever is stored or shown."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

MARK = "***"
_IN_URL = re.compile(
    r"(?<=://)([^/\s:@]*:)?[^/\s@]+(?=@)|([?&](?:password|token|secret|sig|api_?key)=)[^&\s'\"]+", re.I
)
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)(API|ACCESS|PRIVATE)?_?KEY($|_)", re.I)
_SHORTEST = 8  # shorter values would match ordinary text


def redact(text: str, environment: Mapping[str, str] = os.environ) -> str:
    for name, value in environment.items():
        if len(value) >= _SHORTEST and value in text and _SECRET_NAME.search(name) and not os.path.exists(value):
            text = text.replace(value, MARK)
    return _IN_URL.sub(lambda found: (found[1] or found[2] or "") + MARK, text)
