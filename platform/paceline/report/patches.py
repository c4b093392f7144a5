"""The patch that a study hands over: its file, its section and its JSON fields."""

from dataclasses import dataclass

from paceline.core.serial import Json
from paceline.core.values import Interval
from paceline.core.workload.text_edits import Diff
from paceline.report.sections import PatchSection, Section

PATCH_FILE = "fix.patch"


@dataclass(frozen=True, kw_only=True)
class PatchFile:
    """A confirmed patch, where it is stored, and the command that applies it."""

    diff: Diff
    path: str
    apply_with: str
    speedup: Interval


def sections(patch: PatchFile | None) -> list[Section]:
    if patch is None:
        return []
    return [PatchSection(str(patch.diff), patch.apply_with)]


def fields(patch: PatchFile | None) -> Json:
    if patch is None:
        return dict.fromkeys(("patch_file", "apply_with", "patch"))
    return {"patch_file": patch.path, "apply_with": patch.apply_with, "patch": str(patch.diff)}


def files(patch: PatchFile | None) -> dict[str, bytes | None]:
    if patch is None:
        return {PATCH_FILE: None}  # a resumed study may have withdrawn its patch
    return {PATCH_FILE: patch.diff.text.encode("latin-1")}
