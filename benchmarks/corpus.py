"""The scripts with known faults in cases/, and what a right answer says of each."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

CASES = Path(__file__).parent / "cases"


@dataclass(frozen=True)
class Case:
    script: Path
    shape: list[str] = field(default_factory=list)
    cause: list[str] = field(default_factory=list)
    status: str = "located"
    lines: list[str] = field(default_factory=list)
    repair: list[list[str]] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    gain: float | None = None
    patch: bool = False
    source: str = ""
    rank: int | None = None
    decoy: str = ""  # the wrong edit that it invites

    @property
    def is_faulty(self) -> bool:
        return bool(self.cause or self.lines)

    @property
    def name(self) -> str:
        return self.script.stem

    def write_twin(self, folder: Path) -> Path:
        """The same script with its fault repaired."""
        text = self.script.read_text()
        for old, new in self.repair:
            if old not in text:
                raise ValueError(f"{self.script} does not hold {old!r}")
            text = text.replace(old, new)
        twin = folder / f"{self.name}_repaired.py"
        twin.write_text(text)
        return twin


def load(folders: list[Path] | None = None, only: list[str] | None = None, *, decoys: bool = False) -> list[Case]:
    tables = [path for folder in folders or [CASES] for path in sorted(folder.rglob("expected.toml"))]
    return [
        Case(table.parent.resolve() / f"{name}.py", **expected)
        for table in tables
        for name, expected in tomllib.loads(table.read_text()).items()
        if (not only or name in only) and (decoys or "decoy" not in expected)
    ]
