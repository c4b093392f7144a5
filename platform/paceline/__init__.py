"""Find out why PyTorch training is slow or gets slower, and prove it by experiment."""

TYPE_CHECKING = False  # importing typing would double the cost of importing this package
if TYPE_CHECKING:
    from paceline.errors import PacelineError, UsageError, WorkloadError
    from paceline.probe.start import step
    from paceline.result import Result
    from paceline.studies.load import load
    from paceline.studies.retrain import retrain
    from paceline.studies.run import run
    from paceline.workload import Workload

__version__ = "0.1.0"
__all__ = [
    "PacelineError",
    "Result",
    "UsageError",
    "Workload",
    "WorkloadError",
    "load",
    "retrain",
    "run",
    "step",
]

# Loaded on first use: the measured process imports this package and must stay light.
_HOMES = {
    "PacelineError": "errors",
    "UsageError": "errors",
    "WorkloadError": "errors",
    "Result": "result",
    "Workload": "workload",
    "step": "probe.start",
    "load": "studies.load",
    "retrain": "studies.retrain",
    "run": "studies.run",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'paceline' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"paceline.{_HOMES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
