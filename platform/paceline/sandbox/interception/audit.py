"""An audit hook that refuses any change to a real file that has slipped past the replaced functions."""

import stat
import sys
from typing import Any

from paceline.sandbox import plan
from paceline.sandbox.interception.file_functions import CHANGE_FLAGS, is_open_with_opener
from paceline.sandbox.interception.interceptor import absolute_path
from paceline.sandbox.interception.shadow import Shadow, real_os

# By audit event, the positions of the arguments that name the files to be changed.
_CHANGED_ARGUMENTS = {
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.mkdir": (0,),
    "os.truncate": (0,),
    "os.chmod": (0,),
    "os.chown": (0,),
    "os.utime": (0,),
    "os.link": (1,),
    "os.symlink": (1,),
    "os.rename": (0, 1),
}


def install(shadow: Shadow) -> None:
    def refuse_real_changes(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if not arguments[2] & CHANGE_FLAGS:
                return
            caller = sys._getframe(1)
            # With an opener the event comes first, for a path that `os.open` has yet to redirect.
            if not is_open_with_opener(caller):
                _refuse_if_real(shadow, arguments[0])
        elif event in _CHANGED_ARGUMENTS:
            for position in _CHANGED_ARGUMENTS[event]:
                _refuse_if_real(shadow, arguments[position])

    sys.addaudithook(refuse_real_changes)


def _refuse_if_real(shadow: Shadow, path: Any) -> None:
    if isinstance(path, int):
        return
    name = absolute_path(path)
    if not shadow.is_exempt(name) and not _is_pipe(name):
        raise plan.refusal(name, "it was made in a way that cannot be redirected")


def _is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(real_os.stat(path).st_mode)
    except OSError:
        return False
