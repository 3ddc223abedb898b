"""The GPU code in the plugin and its libraries, against each visible GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preflight.analysis.archs import runs_on, severity_for
from preflight.analysis.case import Case
from preflight.analysis.gpu_code import is_ptx
from preflight.analysis.impact import Impact, impact_of
from preflight.analysis.libraries import flags_of, libraries
from preflight.analysis.rocm import rocm_version
from preflight.analysis.visibility import override_target, override_variable
from preflight.analysis.wheels import library_rows, machine_of
from preflight.matrix.hardware import Architecture, RocmGpus
from preflight.matrix.releases import Build
from preflight.model.fact import NotKnown
from preflight.model.report.finding import Finding, Need, Severity
from preflight.model.snapshot.libraries import Library
from preflight.model.snapshot.node import Gpu
from preflight.rules import sources
from preflight.rules.preconditions import DRIVER, PLUGIN_FITS
from preflight.rules.rule import found, rule
from preflight.rules.wording import describe, titles
from preflight.text import comment
from preflight.versions import matches, numbers

_CUDA_COMPATIBILITY = "https://docs.nvidia.com/cuda/cuda-c-programming-guide/index.html#binary-compatibility"
_ROCM_GAP = "ROCm/rocm-jax#360"
_TEGRA = ("sm_53", "sm_62", "sm_72", "sm_87")


def _accepted(case: Case) -> list[str]:
    xla = libraries(case).get("pjrt")
    return [arch for arch in case.archs if not xla or not xla.accepts or arch in xla.accepts]


def _gpus(case: Case, archs: Sequence[str]) -> list[Gpu]:
    return [gpu for arch in archs for gpu in case.archs[arch]]


def _override(case: Case) -> list[str]:
    return [name for name in case.variables.values if name.startswith("HSA_OVERRIDE_GFX_VERSION")]


@rule("arch.bad-override", "flag-invalid", requires=DRIVER)
def bad_override(case: Case) -> Iterator[Finding]:
    """HSA_OVERRIDE_GFX_VERSION is malformed, or presents the first GPU as one of another generation.

    ROCm finds no GPU at all unless the value is three decimal numbers. Code for one generation, such as gfx11,
    does not run on another.
    """
    if case.vendor != "amd":
        return
    first = case.gpus[0].index if case.gpus else None
    reachable = {gpu.index for gpu in case.visibility.allocated}
    for gpu in (gpu for gpu in case.node.gpus_of("amd") if gpu.index in reachable):
        name = override_variable(gpu, case.variables)
        if name is None:
            continue
        value = case.variables.get(name) or ""
        target = override_target(value)
        if target is None:
            problem = "is not valid, so ROCm finds no GPU"
        elif (
            gpu.index == first and gpu.arch and _generation(gpu.arch) != value.partition(".")[0].lstrip(" 0")
        ):
            problem = f"presents {gpu.arch} as {target}, whose code it cannot run"
        else:
            continue
        yield found(
            "error",
            f"{name} {problem}",
            seen=f"{name}={value[:40]!r}",
            needed="the variable unset, or a target of the GPU's own family as decimals, such as 10.3.0 for gfx1030",
            needs=[Need("unset", name)],
            confidence="likely",
            sources=[sources.ROCR_RUNTIME, "https://llvm.org/docs/AMDGPUUsage.html#processors"],
        )
        return


def _generation(arch: str) -> str:
    return arch.removeprefix("gfx")[:-2]


@rule("arch.not-accepted", "arch-unsupported", requires=PLUGIN_FITS)
def not_accepted(case: Case) -> Iterator[Finding]:
    """XLA's own list of AMD GPUs lacks this one, so JAX leaves it out."""
    xla = libraries(case).get("pjrt") if case.backend else None
    refused = [arch for arch in case.archs if arch not in _accepted(case)] if xla and xla.accepts else []
    if not (xla and xla.copy and refused):
        return
    rows = [case.matrix.first(Architecture, arch=arch) for arch in refused]
    beside_others: Severity = "info" if all(row and row.incidental for row in rows) else "warning"
    alone: Severity = "error" if _override(case) and xla.copy.path else severity_for(case, refused)
    yield found(
        beside_others if _accepted(case) else alone,
        f"This ROCm plugin does not accept {', '.join(refused)}",
        seen=f"{describe(xla.copy)} accepts {', '.join(xla.accepts or ())}",
        needed="a plugin that accepts this GPU",
        needs=[Need("unset", name) for name in _override(case)] or [Need("working-install")],
        gpus=_gpus(case, refused),
        confidence="certain" if xla.copy.path else "likely",
        sources=[
            "https://github.com/openxla/xla/blob/main/xla/stream_executor/rocm/rocm_compute_capability.h"
        ],
    )


@rule("arch.no-code", "arch-unsupported", requires=PLUGIN_FITS)
def no_code(case: Case) -> Iterator[Finding]:
    """The plugin, or a library that it needs, holds no code that this GPU can run.

    JAX lists the GPU, and fails at the first kernel from that file. cuDNN from 9.11 has none for a V100, and
    jax-rocm7-pjrt 0.9.1 none for gfx90a.
    """
    if not case.backend:
        return
    loaded = libraries(case)
    names = ["pjrt", "plugin", *(row.name for row in library_rows(case).values() if row.has_code)]
    lacking = {name: _without_code(case, loaded[name]) for name in names if name in loaded}
    lacking = {name: archs for name, archs in lacking.items() if archs}
    if "pjrt" in lacking:
        lacking = {"pjrt": lacking["pjrt"]}
    told = set()
    for name, archs in lacking.items():
        impact = (
            Impact("error", "programs fail on it")
            if name == "pjrt"
            else impact_of(case, [name], unloadable=False)
        )
        if impact and titles(case, [name]) not in told:
            told.add(titles(case, [name]))
            yield _no_code(case, name, archs, impact)
    if not lacking and ("pjrt" not in loaded or loaded["pjrt"].targets is None):
        raise NotKnown("the GPU code of this build of the plugin is not known")


def _without_code(case: Case, library: Library) -> list[str]:
    if not library.targets or not library.all_targets:
        return []
    return [arch for arch in _accepted(case) if not runs_on(case, library.targets, arch)]


def _no_code(case: Case, name: str, archs: list[str], impact: Impact) -> Finding:
    library, gpus = libraries(case)[name], _gpus(case, archs)
    assert library.copy is not None
    jit = [each for each in ("CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT") if case.variables.get(each) == "1"]
    needs = [Need("unset", variable) for variable in (*jit, *_override(case))] or _other_build(
        case, name, archs
    )
    gpu = f"the {gpus[0].name} ({archs[0]})" if gpus[0].name not in (None, archs[0]) else archs[0]
    finding = found(
        impact.severity,
        f"This build of {titles(case, [name])} does not support {gpu}, so {impact.outcome}",
        seen=f"{describe(library.copy)} holds {', '.join(library.targets or ())}",
        needed=f"a build with code for {', '.join(archs)}",
        fix="" if needs else comment(f"Use a release of {titles(case, [name])} that supports {archs[0]}."),
        needs=needs,
        gpus=gpus,
        impact=impact,
        confidence="certain" if library.copy.path else "likely",
        sources=[_ROCM_GAP if archs[0].startswith("gfx") else _CUDA_COMPATIBILITY],
    )
    return finding.capped(severity_for(case, archs, _accepted(case)))


def _other_build(case: Case, name: str, archs: list[str]) -> list[Need]:
    """For a wheel, its newest release with the code, if JAX allows that one."""
    from preflight.analysis.wheels import declared

    row, copy = library_rows(case).get(name), libraries(case)[name].copy
    if name in ("pjrt", "plugin"):
        return [Need("working-install")]
    if not (row and row.build_part and copy and copy.package):
        return []
    builds = case.matrix.where(Build, name=copy.package, part=row.build_part, machine=machine_of(case))
    wanted = declared(case).get(copy.package)
    fit = [build.version for build in builds if all(runs_on(case, build.targets, arch) for arch in archs)]
    allowed = [version for version in fit if not wanted or wanted.allows(version)]
    newest = max(allowed, key=numbers, default=None)
    return [Need("install", f"{copy.package}=={newest}") if newest else Need("working-install")]


@rule("arch.no-compiler", "arch-unsupported", requires=PLUGIN_FITS, by_release=True)
def no_compiler(case: Case) -> Iterator[Finding]:
    """This ROCm plugin accepts the GPU, and cannot compile a matmul for it.

    From 0.12.0 its Triton no longer knows gfx908 and gfx1030, and XLA does not use hipBLASLt for them. The first
    build of 0.9.1 crashes for a Radeon unless Triton's matmuls are turned off; its post releases do not.
    """
    backend = case.backend
    if not backend or backend.platform != "rocm":
        return
    row = case.behaviour("rocm-cannot-compile")
    if not row and flags_of(case).enabled("xla_gpu_enable_triton_gemm") is not False:
        row = case.behaviour("rocm-triton-crashes")
    if row and (archs := [arch for arch in case.archs if arch in row.values]):
        yield found(
            severity_for(case, archs, _accepted(case)),
            f"This ROCm plugin cannot compile a matmul for {', '.join(archs)}",
            seen=f"{backend.package.name} {backend.version}",
            needed="another build of the plugin",
            needs=[Need("working-install")],
            gpus=_gpus(case, archs),
            sources=[row.source],
        )


@rule("arch.tegra", "arch-unsupported", requires=PLUGIN_FITS, suppressed_by="arch.no-code")
def tegra(case: Case) -> Iterator[Finding]:
    """The plugin has only a desktop GPU's machine code for this Jetson, which NVIDIA does not support."""
    xla = libraries(case).get("pjrt") if case.backend else None
    for arch in [arch for arch in case.archs if arch in _TEGRA] if xla and xla.targets else ():
        assert xla is not None
        own = [target for target in xla.targets or () if is_ptx(target) or target == arch]
        if xla.copy and runs_on(case, xla.targets or (), arch) and not runs_on(case, own, arch):
            yield found(
                "warning",
                f"The GPU plugin has no code of its own for this Jetson ({arch}), so autotuning may fail",
                seen=f"{describe(xla.copy)} holds {', '.join(xla.targets or ())}",
                needed=f"a build with {arch}",
                fix=comment("Use a JAX built for Jetson, or try XLA_FLAGS=--xla_gpu_autotune_level=0."),
                gpus=case.archs[arch],
                confidence="likely",
                sources=["jax-ml/jax#40487", _CUDA_COMPATIBILITY],
            )


@rule("arch.dropped", "arch-unsupported", requires=DRIVER)
def dropped(case: Case) -> Iterator[Finding]:
    """The plugin's CUDA major no longer supports this GPU.

    A V100 on driver 580 shows "CUDA 13.0", and CUDA 13 has no code for it.
    """
    backend = case.backend
    if not backend or backend.platform != "cuda" or not backend.major:
        return
    rows = {arch: case.matrix.first(Architecture, arch=arch) for arch in case.archs}
    old = [
        row for row in rows.values() if row and row.last_cuda and matches(row.last_cuda, f"<{backend.major}")
    ]
    for row in old:
        gpus = case.archs[row.arch]
        yield found(
            "error" if len(old) == len(rows) else "warning",
            f"CUDA {backend.major} does not support the {gpus[0].name or row.family} ({row.arch})",
            seen=f"{backend.package.name} {backend.version}; {row.family} GPUs end with CUDA {row.last_cuda}",
            needed=f"a JAX for CUDA {numbers(row.last_cuda or '')[0]}, or a newer GPU",
            needs=[Need("working-install")],
            gpus=gpus,
            sources=[row.source],
        )


@rule("arch.outside-rocm", "arch-unsupported", requires=DRIVER)
def outside_rocm(case: Case) -> Iterator[Finding]:
    """AMD does not support any of the visible GPUs in this ROCm release.

    Its libraries often hold no code for such a GPU, and the first matmul aborts. Some work all the same, so it is
    a warning.
    """
    rocm = rocm_version(case) if case.vendor == "amd" else None
    row = next((row for row in case.matrix.rows(RocmGpus) if matches(rocm, row.rocm)), None) if rocm else None
    if row and case.archs and case.archs.keys().isdisjoint(row.archs):
        yield found(
            "warning",
            f"ROCm {rocm} does not support {', '.join(case.archs)}",
            seen=f"ROCm {rocm}; {', '.join(case.archs)}",
            needed="one of " + ", ".join(row.archs) + ", or a newer ROCm",
            fix=comment("Or use a newer ROCm."),
            needs=[Need("working-install")],
            gpus=case.gpus,
            confidence="possible",
            sources=[row.source],
        )
