"""Find out why PyTorch training is slow or gets slower, and prove it by experiment."""

TYPE_CHECKING = False  # importing typing would double the cost of importing this package
if TYPE_CHECKING:
    from paceline.conditions import Conditions
    from paceline.errors import PacelineError, UsageError, WorkloadError
    from paceline.probe.start import step
    from paceline.result import Result
    from paceline.studies.compare import compare
    from paceline.studies.diagnose import diagnose
    from paceline.studies.experiment import experiment
    from paceline.studies.load import load
    from paceline.studies.resume import resume
    from paceline.studies.retrain import retrain
    from paceline.studies.run import run
    from paceline.studies.tune import tune
    from paceline.workload import Workload

__version__ = "0.1.0"
__all__ = [
    "Conditions",
    "PacelineError",
    "Result",
    "UsageError",
    "Workload",
    "WorkloadError",
    "compare",
    "diagnose",
    "experiment",
    "load",
    "resume",
    "retrain",
    "run",
    "step",
    "tune",
]

# Loaded on first use: the measured process imports this package and must stay light.
_HOMES = {
    "Conditions": "conditions",
    "Result": "result",
    "Workload": "workload",
    "PacelineError": "errors",
    "UsageError": "errors",
    "WorkloadError": "errors",
    "step": "probe.start",
    "experiment": "studies.experiment",
    "compare": "studies.compare",
    "diagnose": "studies.diagnose",
    "load": "studies.load",
    "resume": "studies.resume",
    "retrain": "studies.retrain",
    "run": "studies.run",
    "tune": "studies.tune",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'paceline' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"paceline.{_HOMES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
