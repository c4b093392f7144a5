"""Patterns for the names that a statement calls. They hint at what the statement is for."""

import re

from paceline.core.values import Location


def _whole_words(words: str) -> re.Pattern[str]:
    """Match any of these space-separated patterns as a word: `log` is in `log_metrics`, not `logvar` or `catalog`."""
    return re.compile(rf"(?<![a-z])({'|'.join(words.split())})(?![a-z])")


EVALUATION_WORDS = _whole_words("eval evaluate evaluation validate validation valid val test estimate_loss")
UPKEEP_WORDS = _whole_words(
    """
    save savefig savez savetxt dumps? checkpoint(?!_seq) flush fsync write writerows? to_csv print
    log(?!_?(softmax|prob|sigmoid|det|sum|lik|norm|[0-9])) logger logging plot plt matplotlib deepcopy
    add_(scalars?|histogram|images?|figure) tensorboard wandb mlflow psutil gc empty_cache
    metrics? torchmetrics tqdm set_postfix set_description serialization on_[a-z_]+_(start|end)
    """
)
WAITING_WORDS = _whole_words(
    """
    sleep wait acquire recv barrier all_reduce all_gather synchronize
    urlopen requests subprocess selectors socket queues?
    """
)
INPUT_WORDS = _whole_words(
    "rand[a-z]* sample batch augment transform envs? gym(nasium)? simulate load read buffer replay rollout"
)
PART_OF_UPDATE = re.compile(r"\.grad\b|clip_grad|lr_scheduler|\bsched\w*\.step|scaler\.|\.zero_grad\(")
USES_BLAS = re.compile(r" @ |\b(dot|matmul|tensordot|linalg|corrcoef|cov|lstsq|sklearn)\b")

# Statements that can make the host wait for a GPU: reads, formatting and truth values, and blocking copies.
READS_BACK = re.compile(r"\.(item|cpu|tolist|numpy|nonzero|synchronize)\(")
MAY_WAIT_FOR_GPU = re.compile(
    rf"{READS_BACK.pattern}|\.(cuda|to|unique)\(|\b(float|int|bool|print|format)\(|^(if|elif|while|assert)\b|\bf[\"']"
)

DATASET_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__")
MODEL_METHODS = ("forward", "training_step", "compute_loss", "backward")
# Torch calls that move values between tensors and Python, and do no arithmetic.
CONVERSIONS = ("tensor", "as_tensor", "item", "tolist", "numpy", "__array__", "__float__", "__int__", "__bool__")

# The logarithm and gradient checkpointing are the model's, though they are named like logging and saving.
_NAMED_LIKE_UPKEEP = re.compile(
    r"\b(torch|np|numpy|math)\.log\w*\(|\.log_?\(\)|(?<![\w.])(utils\.checkpoint\.)?checkpoint\("
)


def called_names(path: tuple[Location, ...], library_call: str | None) -> str:
    """The functions that these statements call, in snake case. Not their variables: `val` can be anything."""
    names = []
    for statement in path:
        code = _NAMED_LIKE_UPKEEP.sub("", statement.text.partition("#")[0])
        names += re.findall(r"([\w.]+)\(", code)
    names += [statement.function for statement in path[1:]]
    names.append((library_call or "").replace("utils.checkpoint", ""))
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", " ".join(names)).lower()
