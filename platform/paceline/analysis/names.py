"""The kinds of a step's time, and what the names in a statement say about its kind."""

import re

from paceline.core.values import Location, StrEnum


class Kind(StrEnum):
    MODEL = "model"
    DISPATCH = "dispatch"
    INPUT = "input"
    UPKEEP = "upkeep"
    WAITING = "waiting"


def _words(*words: str) -> re.Pattern[str]:
    """Whole words of a name: `log` is in `log_metrics`, and not in `logvar` or `catalog`."""
    return re.compile(rf"(?<![a-z])({'|'.join(words)})(?![a-z])")


EVALUATES = _words("eval", "evaluate", "evaluation", "validate", "validation", "valid", "val", "test", "estimate_loss")
CHORE = _words(
    *(
        "save",
        "savefig",
        "savez",
        "savetxt",
        "dumps?",
        "checkpoint(?!_seq)",
        "flush",
        "fsync",
        "write",
        "writerows?",
        "to_csv",
        "print",
    ),
    *(
        "log(?!_?(softmax|prob|sigmoid|det|sum|lik|norm|[0-9]))",
        "logger",
        "logging",
        "plot",
        "plt",
        "matplotlib",
        "deepcopy",
    ),
    *("add_(scalars?|histogram|images?|figure)", "tensorboard", "wandb", "mlflow", "psutil", "gc", "empty_cache"),
    *("metrics?", "torchmetrics", "tqdm", "set_postfix", "set_description", "serialization", "on_[a-z_]+_(start|end)"),
)
_ARITHMETIC_LOG = re.compile(
    r"\b(torch|np|numpy|math)\.log\w*\(|\.log_?\(\)|(?<![\w.])(utils\.checkpoint\.)?checkpoint\("
)
# Statements that can make the host wait for a GPU: reads, formatting and truth values, and blocking copies.
READS_BACK = re.compile(r"\.(item|cpu|tolist|numpy|nonzero|synchronize)\(")
MAY_WAIT_FOR_GPU = re.compile(
    rf"{READS_BACK.pattern}|\.(cuda|to|unique)\(|\b(float|int|bool|print|format)\(|^(if|elif|while|assert)\b|\bf[\"']"
)
WAITS = _words(
    "sleep",
    "wait",
    "acquire",
    "recv",
    "barrier",
    "all_reduce",
    "all_gather",
    "synchronize",
    "urlopen",
    "requests",
    "subprocess",
    "selectors",
    "socket",
    "queues?",
)
FEEDS = _words(
    "rand[a-z]*",
    "sample",
    "batch",
    "augment",
    "transform",
    "envs?",
    "gym(nasium)?",
    "simulate",
    "load",
    "read",
    "buffer",
    "replay",
    "rollout",
)
UPDATES = re.compile(r"\.grad\b|clip_grad|lr_scheduler|\bsched\w*\.step|scaler\.|\.zero_grad\(")
USES_BLAS = re.compile(r" @ |\b(dot|matmul|tensordot|linalg|corrcoef|cov|lstsq|sklearn)\b")
IN_DATASET = ("__getitem__", "__getitems__", "__iter__", "__next__")
IN_MODEL = ("forward", "training_step", "compute_loss", "backward")


def names_in(path: tuple[Location, ...], call: str | None) -> str:
    """What it calls. Not its variables: `val` and `log_var` can be anything."""
    called = [
        name for one in path for name in re.findall(r"([\w.]+)\(", _ARITHMETIC_LOG.sub("", one.text.partition("#")[0]))
    ]
    text = " ".join([*called, *(one.function for one in path[1:]), (call or "").replace("utils.checkpoint", "")])
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower()
