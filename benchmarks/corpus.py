"""The scripts with known faults in cases/, and what a right answer says of each, from the expected.toml beside them."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

CASES = Path(__file__).parent / "cases"
# One recording of each case. record_corpus.py makes it, and tests/rules/test_corpus.py scores the ranking on it.
RECORDINGS = Path(__file__).parents[1] / "tests" / "stored" / "corpus.tar.xz"


@dataclass(frozen=True)
class Case:
    """A script and its right diagnosis. With neither `cause` nor `lines`, the script is healthy."""

    script: Path
    shape: list[str] = field(default_factory=list)  # the accepted shapes; empty accepts any
    cause: list[str] = field(default_factory=list)  # the accepted causes of the top finding; empty accepts any
    status: str = "located"  # the least that the top finding must reach
    lines: list[str] = field(default_factory=list)  # text from each source line that it may name
    repair: list[list[str]] = field(default_factory=list)  # [old, new] replacements that remove the fault
    also: list[str] = field(default_factory=list)  # further causes that must be proven or located
    gain: float | None = None  # the loop's time over its repaired twin's, measured without Paceline
    patch: bool = False  # whether `paceline fix` is expected to find a patch
    source: str = ""  # the public report whose mechanism it has
    rank: int | None = None  # the straggler, in a distributed job
    decoy: str = ""  # the wrong edit that it invites

    @property
    def is_faulty(self) -> bool:
        return bool(self.cause or self.lines)

    @property
    def name(self) -> str:
        return self.script.stem

    def write_twin(self, folder: Path) -> Path:
        """Write the same script with its fault repaired, and return its path."""
        text = self.script.read_text()
        for old, new in self.repair:
            if old not in text:
                raise ValueError(f"{self.script} does not hold {old!r}")
            text = text.replace(old, new)
        twin = folder / f"{self.name}_repaired.py"
        twin.write_text(text)
        return twin


def load(folders: list[Path] | None = None, only: list[str] | None = None, *, decoys: bool = False) -> list[Case]:
    """Return the cases under these folders, or those of them that `only` names. Decoys come only if asked for."""
    cases = []
    for folder in folders or [CASES]:
        for table in sorted(folder.rglob("expected.toml")):
            for name, expected in tomllib.loads(table.read_text()).items():
                is_wanted = not only or name in only
                if is_wanted and (decoys or "decoy" not in expected):
                    cases.append(Case(table.parent.resolve() / f"{name}.py", **expected))
    return cases
