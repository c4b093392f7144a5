"""Let the GPU's allocator keep its cache."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class CacheEmptyingFix(Fix):
    """Removes the call of `empty_cache()`."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site = project.site(where)
        if site is not None and site.is_only_a_call_to("empty_cache"):
            yield Patch("remove empty_cache()", site.source.remove(site.statement), site.where)
