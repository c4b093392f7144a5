"""Find out why PyTorch training is slow or gets slower, and prove it by experiment."""

TYPE_CHECKING = False  # importing typing would double the cost of importing this package
if TYPE_CHECKING:
    from paceline.cli.experiment import experiment as experiment
    from paceline.commands.compare.command import compare as compare
    from paceline.commands.diagnose.command import diagnose as diagnose
    from paceline.commands.fix.command import fix as fix
    from paceline.commands.load import load as load
    from paceline.commands.resume import resume as resume
    from paceline.commands.retrain.command import retrain as retrain
    from paceline.commands.run.command import run as run
    from paceline.commands.tune.command import tune as tune
    from paceline.core.errors import PacelineError as PacelineError
    from paceline.core.errors import UsageError as UsageError
    from paceline.core.errors import WorkloadError as WorkloadError
    from paceline.core.workload.conditions import Conditions as Conditions
    from paceline.core.workload.prepare import Workload as Workload
    from paceline.probe.start import step as step
    from paceline.report.result import Result as Result

__version__ = "0.1.0"

# The module of each public name. It is loaded on first use: the measured process imports this package, and must stay
# light.
_MODULES = {
    "compare": "commands.compare.command",
    "diagnose": "commands.diagnose.command",
    "experiment": "cli.experiment",
    "fix": "commands.fix.command",
    "load": "commands.load",
    "resume": "commands.resume",
    "retrain": "commands.retrain.command",
    "run": "commands.run.command",
    "tune": "commands.tune.command",
    "PacelineError": "core.errors",
    "UsageError": "core.errors",
    "WorkloadError": "core.errors",
    "Conditions": "core.workload.conditions",
    "Result": "report.result",
    "Workload": "core.workload.prepare",
    "step": "probe.start",
}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'paceline' has no attribute {name!r}")
        module = __import__(f"paceline.{_MODULES[name]}", fromlist=[name])
        value = getattr(module, name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
