"""The user's code among the frames that a trace names. The files are of another machine, so none is opened."""

import functools
import re
import sys

from paceline.core.values import Location

_FRAME = re.compile(r"(?!<)(.+)\((\d{1,9})\): (.+)")
_INSTALLED = re.compile(r"-packages|/lib/python\d|torchinductor_")
# The profiler cuts the import path off a file's name, so a library shows only by its own.
_LIBRARIES = re.compile(
    r"(py)?torch\w*|numpy|scipy|pandas|sklearn|PIL|cv2|h5py|tqdm|lightning\w*|transformers|accelerate|datasets|diffusers"
    r"|peft|trl|timm|deepspeed|apex|triton|einops|flash_attn|xformers|fbgemm_gpu|tensorboard\w*|wandb|mlflow|hydra|ray"
    r"|typing_extensions|IPython|ipykernel\w*|tornado|traitlets|paceline"
)


@functools.lru_cache(maxsize=4096)
def _user_location(frame: str) -> Location | None:
    match = _FRAME.fullmatch(frame)
    if not match:
        return None
    file, line, function = match.groups()
    package = re.split(r"[/\\]", file)[0].removesuffix(".py")
    if _INSTALLED.search(file) or _LIBRARIES.fullmatch(package) or package in sys.stdlib_module_names:
        return None
    return Location(file, int(line), function, f"in {function}")


def innermost_user_location(stack: str) -> Location | None:
    """`stack` is as the profiler writes it: frames joined by semicolons, the innermost first."""
    return next(filter(None, map(_user_location, stack.split(";"))), None)
