"""How each JAX release finds its libraries and its compiler."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar, Literal

from preflight.matrix import Matrix, Row
from preflight.model.snapshot.node import Platform
from preflight.versions import matches

BehaviourName = Literal[
    "plugin-checks",
    "jaxlib-checks",
    "cudnn-major",
    "every-program-needs-cudnn",
    "preferred-folder",
    "toolkit-folders",
    "other-majors",
    "preloads",
    "nvcc-wheel-is-namespace",
    "path-first",
    "refused-ptxas",
    "ptxas-ignores-preferred",
    "in-process-nvjitlink",
    "driver-compiles",
    "driver-compiles-by-flag",
    "driver-links",
    "nvlink-unchecked",
    "rocm-root",
    "rocm-outside-bitcode",
    "lld-beyond-llvm-path",
    "own-lld-unused",
    "rocm-needs-modules",
    "rocm-cannot-compile",
    "rocm-triton-crashes",
    "fatal-cuda-plugins",
    "fatal-rocm-plugins",
    "checks-newest-plugin",
    "bad-flag-value-aborts",
    "platforms",
    "xla-caches",
    "gpu-means-all",
    "allocators",
    "fraction-variables",
    "integer-variables",
    "looks-for-device-files",
    "gpu-in-jaxlib",
    "cuda-is-plugin-only",
    "plugin-version-check",
]


class GpuLibrary(Row):
    """A library that JAX uses. Rows stand in the order in which a job first needs them."""

    TABLE: ClassVar[str] = "gpu_libraries"
    name: str  # its key in a snapshot
    title: str
    platform: Platform = "cuda"
    sonames: Mapping[str, str] = {}  # by CUDA or ROCm major; for cuDNN's, by cuDNN major
    opened_by: str | None = None  # the key of the library that calls dlopen; None if it is only linked to
    part_of: str | None = None  # the library that reports this one's version, and fails without it
    wheel: str | None = None  # its {part} in `cuda_wheels`
    folder: str | None = None  # under nvidia/, in the wheels before CUDA 13
    conda: str | None = None
    affects: str | None = None  # the programs that need it; None is all
    need: Literal["programs", "several-gpus", "none"] = "programs"
    minimum: str | None = None  # what JAX's start-up check demands from CUDA 12 on
    build_part: str | None = None  # its `part` in the builds table
    shared_files: bool = False  # its wheels for different CUDA majors install the same files
    has_code: bool = False  # its GPU targets mean something


class CudaWheels(Row):
    """How NVIDIA names and lays out its wheels for a range of CUDA majors."""

    TABLE: ClassVar[str] = "cuda_wheels"
    cuda: str  # bounds
    names: tuple[str, ...]  # with {part} and {major}; the usual one first
    nvcc_directory: str  # under nvidia/, with {major}
    libdevice_part: str

    def validate(self) -> None:
        matches("0", self.cuda)


class Behaviour(Row):
    """One thing that a range of releases does. docs/loading.md says what each name means."""

    TABLE: ClassVar[str] = "behaviours"
    name: BehaviourName
    releases: str
    values: tuple[str, ...] = ()

    def validate(self) -> None:
        matches("0", self.releases)


class GfxFamily(Row):
    TABLE: ClassVar[str] = "gfx_families"
    name: str
    members: tuple[str, ...]
    override: str | None = None  # the HSA_OVERRIDE_GFX_VERSION of the member that ROCm supports


class Pairing(Row):
    """The oldest version of each library that defines all the symbols that this wheel imports from it."""

    TABLE: ClassVar[str] = "pairings"
    name: str
    version: str
    needs: Mapping[str, str] = {}


@lru_cache(maxsize=1024)
def behaviour(matrix: Matrix, name: BehaviourName, release: str | None) -> Behaviour | None:
    """The first row that covers the release."""
    rows = matrix.where(Behaviour, name=name)
    return next((row for row in rows if matches(release or "", row.releases)), None)


def behaviour_values(matrix: Matrix, name: BehaviourName, release: str | None) -> tuple[str, ...]:
    row = behaviour(matrix, name, release)
    return row.values if row else ()


@lru_cache(maxsize=8)
def gpu_libraries(matrix: Matrix, platform: Platform) -> Mapping[str, GpuLibrary]:
    rows: dict[str, GpuLibrary] = {}
    for row in matrix.rows(GpuLibrary):
        if row.platform == platform:
            rows.setdefault(row.name, row)
    return rows


@lru_cache(maxsize=16)
def cuda_wheels(matrix: Matrix, major: int) -> CudaWheels:
    return next(row for row in matrix.rows(CudaWheels) if matches(str(major), row.cuda))


def wheel_names(matrix: Matrix, part: str | None, major: int | None) -> tuple[str, ...]:
    """The names that NVIDIA's wheel of a part, such as cublas or cuda-nvcc, may have."""
    names = cuda_wheels(matrix, major).names if part and major else ()
    return tuple(name.replace("{part}", str(part)).replace("{major}", str(major)) for name in names)
