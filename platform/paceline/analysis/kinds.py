"""The kinds of a step's time, and what `classifier.classify_stack` says about one stack."""

from dataclasses import dataclass

from paceline.core.values import Location, StrEnum


class Kind(StrEnum):
    """What time is spent on. Every row of an account has one kind."""

    MODEL = "model"  # the arithmetic of the forward pass, the backward pass and the update
    DISPATCH = "dispatch"  # the fixed cost of Python and of launching operations
    INPUT = "input"  # loading, preparing or generating data
    UPKEEP = "upkeep"  # evaluation, logging, saving: work that the update does not need
    WAITING = "waiting"  # for a lock, the network, another rank or a GPU


class StackActivity(StrEnum):
    """What a stack is doing, for when its line is unknown or is not the whole story."""

    BACKWARD = "backward"
    UPDATE = "update"
    COLLECTIVE = "collective"
    FRAMEWORK = "framework"
    EVALUATION = "evaluation"
    LOADING = "loading"
    AWAITING_WORKERS = "awaiting workers"
    IN_WORKER = "in a worker"
    AWAITING_THREAD = "awaiting a thread"
    IN_THREAD = "in a thread"
    LOOPS = "loops"
    AWAITING_GPU = "awaiting the GPU"


@dataclass(frozen=True)
class Purpose:
    """What a stack's time is for, and the statements that it is charged to."""

    kind: Kind
    path: tuple[Location, ...]  # from the statement in the training loop to the one that takes the time
    evaluates: bool = False
    loading: bool = False  # inside a DataLoader or a dataset
    plain: bool = False  # its names, or a framework, say what it is for
    infers: bool = False  # a network runs without gradients, and the update needs its answer
    doing: StackActivity | None = None

    @property
    def where(self) -> Location | None:
        return self.path[-1] if self.path else None
