"""The loader's failures, grouped so that each root cause is told once."""

from __future__ import annotations

from functools import lru_cache

from preflight.analysis.case import Case
from preflight.analysis.impact import Impact, impact_of
from preflight.analysis.libraries import is_probed, libraries
from preflight.model.record import Record
from preflight.model.snapshot.libraries import Gap

CXX = "stdc++"
BUS_ERROR = Impact("error", "JAX dies of a bus error as it starts")


class Failure(Record):
    """One gap, and all the libraries that it keeps from loading."""

    gap: Gap
    victims: tuple[str, ...]
    impact: Impact

    @property
    def is_shadowed(self) -> bool:
        """A wheel of this environment that is too old is no intruder, unless something else loaded it."""
        copy = self.gap.copy
        return bool(copy and self.gap.mended_by and (not copy.package or copy.via == "process"))


@lru_cache(maxsize=1)
def failures(case: Case) -> list[Failure]:
    groups: dict[object, tuple[Gap, list[str]]] = {}
    for name, library in libraries(case).items():
        gap = library.gap if library.copy else Gap("library", library.soname, name)
        if gap and (gap.inferred or is_probed(case) or name == "jaxlib"):
            groups.setdefault((gap.kind, gap.library, gap.inferred), (gap, []))[1].append(name)
    impacts = [(gap, names, _impact(case, gap, names)) for gap, names in groups.values()]
    return [Failure(gap, tuple(names), _hedged(impact, gap)) for gap, names, impact in impacts if impact]


def _hedged(impact: Impact, gap: Gap) -> Impact:
    return (
        impact.replace(severity="warning", outcome="JAX may fail on the GPU")
        if gap.inferred == "possible"
        else impact
    )


def _impact(case: Case, gap: Gap, victims: list[str]) -> Impact | None:
    copies = [libraries(case)[name].copy for name in victims if name not in ("plugin", "solver")]
    if gap.crashes and any(copy and copy.via == "plugin" for copy in copies):
        return BUS_ERROR
    return impact_of(case, victims)


def stops_import(failure: Failure) -> bool:
    return "jaxlib" in failure.victims and failure.gap.library == CXX
