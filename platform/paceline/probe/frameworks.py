"""Work that a library does on its own, and the argument in the user's code that controls it."""

from typing import NamedTuple

from paceline.core.values import StrEnum


class FrameworkPart(StrEnum):
    """A kind of work that a training framework does."""

    EVALUATION = "evaluation"
    SAVING = "saving"
    LOGGING = "logging"
    PROGRESS = "progress bar"
    RECOMPUTING = "recomputing"  # gradient checkpointing
    CLEARING = "clearing gradients"
    LOOP = "loop"  # whatever else a trainer does


class Known(NamedTuple):
    """A library's function whose purpose Paceline knows."""

    module: str  # the end of its name
    function: str
    part: FrameworkPart
    arguments: tuple[str, ...] = ()  # patterns for the line that controls it, the likeliest first


def _keywords(*names: str) -> tuple[str, ...]:
    return (*(rf"\b{name}[\"']?\s*[=:]" for name in names), r"TrainingArguments\(", r"Trainer\(")


_CHECKPOINTING = (r"gradient_checkpointing\w*\s*(\(|=\s*True|=\s*[a-z])", r"\bcheckpoint(_sequential)?\(")
_KNOWN = (
    Known(
        "loops.evaluation_loop",
        "_EvaluationLoop.run",
        FrameworkPart.EVALUATION,
        _keywords("val_check_interval", "check_val_every_n_epoch", "limit_val_batches"),
    ),
    Known(
        "trainer.trainer",
        "Trainer.save_checkpoint",
        FrameworkPart.SAVING,
        _keywords("every_n_train_steps", "every_n_epochs", "enable_checkpointing"),
    ),
    Known(
        "logger_connector",
        "_LoggerConnector.log_metrics",
        FrameworkPart.LOGGING,
        _keywords("log_every_n_steps", "logger"),
    ),
    Known(
        "tqdm_progress",
        "TQDMProgressBar.on_train_batch_end",
        FrameworkPart.PROGRESS,
        _keywords("refresh_rate", "enable_progress_bar"),
    ),
    Known(
        "rich_progress",
        "RichProgressBar.on_train_batch_end",
        FrameworkPart.PROGRESS,
        _keywords("refresh_rate", "enable_progress_bar"),
    ),
    Known("trainer.trainer", "Trainer.fit", FrameworkPart.LOOP, (r"Trainer\(",)),
    Known(
        "transformers.trainer",
        "Trainer.evaluate",
        FrameworkPart.EVALUATION,
        _keywords("eval_steps", "eval_strategy", "evaluation_strategy"),
    ),
    Known(
        "transformers.trainer",
        "Trainer._save_checkpoint",
        FrameworkPart.SAVING,
        _keywords("save_steps", "save_strategy"),
    ),
    Known("transformers.trainer", "Trainer.log", FrameworkPart.LOGGING, _keywords("logging_steps", "logging_strategy")),
    Known("transformers.trainer", "Trainer.train", FrameworkPart.LOOP, (r"Trainer\(",)),
    Known("torch.utils.checkpoint", "recompute_fn", FrameworkPart.RECOMPUTING, _CHECKPOINTING),
    Known("torch.utils.checkpoint", "CheckpointFunction.backward", FrameworkPart.RECOMPUTING, _CHECKPOINTING),
    Known("torch.optim.optimizer", "Optimizer.zero_grad", FrameworkPart.CLEARING),
)


def _by_name() -> dict[str, list[Known]]:
    """The known functions by the name that their frames have, which lacks the class."""
    functions: dict[str, list[Known]] = {}
    for known in _KNOWN:
        functions.setdefault(known.function.rpartition(".")[2], []).append(known)
    return functions


BY_NAME = _by_name()
# These are one piece of work, even where they call back into the user's code.
WHOLE = (FrameworkPart.EVALUATION, FrameworkPart.RECOMPUTING)
