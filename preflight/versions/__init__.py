"""Dotted numbers, as drivers, toolkits and JAX's own checks compare them (not PEP 440)."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}


@lru_cache(maxsize=4096)
def numbers(version: str) -> tuple[int, ...]:
    """The leading dotted numbers: `0.8.2.dev20251204` gives (0, 8, 2); no number gives ()."""
    found = []
    for part in version.strip().split("."):
        digits = part[: len(part) - len(part.lstrip("0123456789"))]
        if digits:
            found.append(int(digits[:18]))
        if digits != part or not digits:
            break
    return tuple(found)


@lru_cache(maxsize=4096)
def matches(version: str, bounds: str) -> bool:
    """Whether a version lies within bounds such as `>=12.0,<12.6.85`.

    Each bound is compared over as many parts as both have, so `==12.3` covers 12.3.103, and a driver known
    only as `535` is not `<535.54.03`. A version without numbers matches only empty bounds. `===0.9.1` is that
    very build, without its post releases.
    """
    if bounds.startswith("==="):
        return version == bounds[3:]
    have = numbers(version)
    return all(
        have and compare(have[: len(want)], want[: len(have)]) for compare, want in check_bounds(bounds)
    )


@lru_cache(maxsize=1024)
def check_bounds(bounds: str) -> list[tuple[Callable[[Any, Any], bool], tuple[int, ...]]]:
    """Each bound as a comparison and its numbers. Raises `ValueError` for anything else."""
    parsed = []
    for bound in filter(None, bounds.replace(" ", "").split(",")):
        limit = bound.lstrip("<>=!")
        compare = _COMPARISONS.get(bound[: len(bound) - len(limit)] or "==")
        if compare is None or not numbers(limit):
            raise ValueError(f"{bound!r} is no bound such as >=12.1")
        parsed.append((compare, numbers(limit)))
    return parsed


def capability(arch: str) -> tuple[int, int] | None:
    """`sm_86` and `compute_120f` as (8, 6) and (12, 0); None for other architectures."""
    kind, _, number = arch.partition("_")
    digits = numbers(number)
    return divmod(digits[0], 10) if digits and kind in ("sm", "compute") else None


def release_of(version: str) -> str:
    """`0.9.1` for `0.9.1.post6` and `0.9.1+rocm7`."""
    return ".".join(map(str, numbers(version)))
