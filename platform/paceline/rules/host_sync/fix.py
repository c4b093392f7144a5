"""Edits of the user's source for `host_sync`."""

import functools
import operator
from collections.abc import Iterable
from dataclasses import replace

from paceline.rewriting import Patch, reads
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.fix import Fix
from paceline.rules.host_sync.detect import _sites


class HostSyncFix(Fix):
    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        """One read that stays makes the host wait as before, so all that can go are also tried together."""
        sites = dict.fromkeys([hypothesis.where, *_sites(project.evidence)])
        ways = [one for where in sites for one in list(reads.read_rarely(project, where))[:1]]
        together = (
            [replace(functools.reduce(operator.add, ways), summary="read values back rarely")] if ways[1:] else []
        )
        return [*together, *ways[:1]]
