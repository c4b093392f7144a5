"""Find the rules and the instruments by their files, so that no list has to name them."""

import functools
import importlib
import pkgutil
from pathlib import Path
from typing import Any

RULES_FOLDER = Path(__file__).parents[1] / "rules"


def _subclass_in(module_name: str, base: type) -> Any:
    module = importlib.import_module(module_name)
    own = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and base in value.__mro__ and value.__module__ == module_name
    ]
    if len(own) != 1:
        raise TypeError(f"{module.__file__} must define one subclass of {base.__name__}, not {len(own)}.")
    return own[0]


@functools.cache
def classes_in(package: str, base: type) -> dict[str, Any]:
    """The subclass of `base` that each module of a package defines, by the module's name."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return {module.name: _subclass_in(f"{package}.{module.name}", base) for module in modules}


@functools.cache
def classes_in_rules(part: str, base: type) -> dict[str, Any]:
    """The subclass of `base` in the module `part`, such as `detect`, of each rule that has one, by the rule's name."""
    rules = sorted(path.parent.name for path in RULES_FOLDER.glob(f"*/{part}.py"))
    return {rule: _subclass_in(f"paceline.rules.{rule}.{part}", base) for rule in rules}


def rule_of(kind: type) -> str:
    """The name of the rule in whose folder a class is defined."""
    return kind.__module__.split(".")[-2]
