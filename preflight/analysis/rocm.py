"""The ROCm that a job would use, and the one that its plugin was built with."""

from __future__ import annotations

from preflight.analysis.case import Case
from preflight.analysis.plugins import Backend
from preflight.matrix import Matrix
from preflight.matrix.releases import Build, Wheel
from preflight.model.snapshot.environment import Toolkit
from preflight.versions import numbers


def rocm_version(case: Case) -> str | None:
    """The ROCm that the job would use: its own packages, else its toolkit, else the node's."""
    packaged = case.environment.version_of("rocm-sdk-core") or case.environment.version_of("rocm")
    versions = (toolkit.version for toolkit in rocm_toolkits(case))
    return packaged or next(filter(None, versions), None) or case.node.amd.rocm.value


def rocm_toolkits(case: Case) -> list[Toolkit]:
    """In the order in which the plugin would meet them."""
    return [toolkit for toolkit in case.environment.toolkits.value or () if toolkit.kind == "rocm"]


def is_inside(path: str | None, toolkit: Toolkit) -> bool:
    return bool(path and toolkit.root and path.startswith(toolkit.root.rstrip("/") + "/"))


def rocm_wanted(matrix: Matrix, flavour: str, version: str) -> str:
    """The major and minor of the ROCm that built a plugin; only the major where no wheel says more."""
    stated = rocm_built_with(matrix, flavour, version)
    return ".".join(stated[0].split(".")[:2]) if stated else str(Backend(flavour).major)


def rocm_built_with(matrix: Matrix, flavour: str, version: str) -> tuple[str, str] | None:
    """The ROCm that a plugin was built with, and the wheel that says so; failing that, an earlier release's."""
    pjrt, plugin = (f"jax-{flavour}-{part}" for part in ("pjrt", "plugin"))
    stated = [(row.version, row.rocm, row.source) for row in matrix.where(Build, name=pjrt)]
    stated += [
        (row.version, row.built_with.get("rocm"), row.source) for row in matrix.where(Wheel, name=plugin)
    ]
    earlier = [
        (numbers(release), rocm, source)
        for release, rocm, source in stated
        if rocm and numbers(release) <= numbers(version)
    ]
    return max(earlier)[1:] if earlier else None
