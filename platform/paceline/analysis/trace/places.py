"""The user's code among the frames that a trace names. The files are of another machine, so none is opened."""

import functools
import re
import sys

from paceline.core.values import Location

_FRAME = re.compile(r"(?!<)(.+)\((\d{1,9})\): (.+)")
# The profiler cuts the import path off a file's name, so a library shows only by its own.
_LIBRARIES = re.compile(
    r"(py)?torch\w*|numpy|scipy|pandas|sklearn|PIL|cv2|h5py|tqdm|lightning\w*|transformers|accelerate|datasets|diffusers"
    r"|peft|trl|timm|deepspeed|apex|triton|einops|flash_attn|xformers|fbgemm_gpu|tensorboard\w*|wandb|mlflow|hydra|ray"
    r"|typing_extensions|IPython|ipykernel\w*|tornado|traitlets|paceline"
)


@functools.lru_cache(maxsize=4096)
def users_frame(frame: str) -> Location | None:
    if not (found := _FRAME.fullmatch(frame)):
        return None
    file, line, function = found.groups()
    top = re.split(r"[/\\]", file)[0].removesuffix(".py")
    if re.search(r"-packages|/lib/python\d|torchinductor_", file) or _LIBRARIES.fullmatch(top):
        return None
    return None if top in sys.stdlib_module_names else Location(file, int(line), function, f"in {function}")


def in_stack(stack: str) -> Location | None:
    """The innermost."""
    return next(filter(None, map(users_frame, stack.split(";"))), None)
