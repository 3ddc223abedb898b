"""The assembler that XLA would pick."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.analysis.archs import severity_for
from preflight.analysis.case import Case
from preflight.analysis.compiler import Assembly, assembly, is_cuda, nvcc_wheel
from preflight.matrix.hardware import Architecture
from preflight.model.fact import NotKnown
from preflight.model.report.finding import Finding, Need
from preflight.model.snapshot.compiler import Tool
from preflight.rules import sources
from preflight.rules.needs import get_wheel, supply
from preflight.rules.preconditions import CUDA_RUNS, CUDA_STARTS, PLUGIN
from preflight.rules.rule import found, rule
from preflight.rules.wording import describe
from preflight.text import comment
from preflight.versions import capability, matches, numbers

_XLA_SEARCH = "https://github.com/openxla/xla/blob/main/xla/stream_executor/cuda/subprocess_compilation.cc"
_WHEEL_FIRST = comment("Put nvidia/cuda_nvcc/bin of site-packages first on PATH.")


def _replace(case: Case, used: Assembly, floor: str | None = None) -> tuple[list[Need], str]:
    """Let the wheel's ptxas win: by clearing its way, or by installing it."""
    if used.kind == "nvjitlink":
        return supply(case, ["nvjitlink"], f">={floor}" if floor else ""), ""
    tool, hidden = used.tool, used.hidden
    is_good = hidden and (not floor or matches(hidden.version or "", f">={floor}"))
    needs, advice = [] if is_good else get_wheel(case, nvcc_wheel(case), floor), ""
    ignores_root = case.behaviour("ptxas-ignores-preferred")
    if tool.via == "CUDA_ROOT" or (
        tool.via == "PATH" and hidden and case.variables.get("CUDA_ROOT") is not None
    ):
        needs.append(Need("unset", "CUDA_ROOT"))
    elif ignores_root or (tool.via == "PATH" and case.behaviour("path-first")):
        is_system = tool.via != "PATH" or tool.entry in ("", "/bin", "/usr/bin", "/usr/local/bin")
        if not is_system:
            needs.append(Need("drop-entry", "PATH", tool.entry))
        elif hidden and hidden.path:
            entries = [hidden.path.removesuffix("/ptxas"), *case.variables.entries("PATH")]
            needs.append(Need("set", "PATH", ":".join(entries)))
        else:
            advice = _WHEEL_FIRST
    elif is_good and hidden and hidden.path:
        needs.append(Need("set", "CUDA_ROOT", hidden.path.removesuffix("/bin/ptxas")))
    return needs, advice


def _name(used: Assembly) -> str:
    return f"{'nvJitLink' if used.kind == 'nvjitlink' else 'ptxas'} {used.tool.version or ''}".strip()


def _hedged(used: Assembly, finding: Finding) -> Finding:
    if not used.certain:
        return finding.capped("warning").replace(confidence="possible")
    return finding if used.tool.path else finding.replace(confidence="likely")


@rule(
    "ptxas.missing",
    "ptxas-missing",
    about="gpu-stack",
    requires=PLUGIN,
    searches_system=True,
    by_release=True,
)
def missing(case: Case) -> Iterator[Finding]:
    """XLA needs a ptxas, and finds none that it will use.

    It passes over one that does not run, is older than 11.8, or is 12.3.103. From 0.12.0 it needs none while
    nvJitLink 12.5 or newer loads.
    """
    compiler = case.environment.compiler
    if not is_cuda(case) or (compiler.assembler.unknown and assembly(case)):
        return
    by_driver = compiler.assembler.need("XLA's assembler") == "driver"
    if not compiler.ptxas.absent:
        return
    refused = compiler.passed_over[0] if compiler.passed_over else None
    is_old = refused and refused.version and matches(refused.version, "<12")
    outcome = "the driver has to compile" if by_driver else "nothing can be compiled"
    yield found(
        "warning" if by_driver else "error",
        f"XLA {'refuses the only ptxas that it finds' if refused else 'finds no ptxas'}, so {outcome}",
        seen="; ".join(
            f"{describe(tool)}: {tool.fault or 'a refused version'}" for tool in compiler.passed_over
        )
        or f"none in {compiler.ptxas.note}",
        needed="a working ptxas of CUDA 11.8 or newer",
        needs=get_wheel(case, nvcc_wheel(case)),
        cause="ptxas-too-old" if is_old else "ptxas-broken" if refused else "",
        sources=[_XLA_SEARCH],
    )


@rule("ptxas.broken", "ptxas-broken", about="gpu-stack", requires=PLUGIN, by_release=True)
def broken(case: Case) -> Iterator[Finding]:
    """The ptxas that XLA picks fails on an empty kernel."""
    used = assembly(case) if is_cuda(case) else None
    if used and used.tool.fault:
        needs, advice = _replace(case, used)
        yield found(
            "error",
            "The ptxas that XLA picks cannot compile an empty kernel",
            seen=f"{describe(used.tool)}: {used.tool.fault}",
            needed="a working ptxas",
            fix=advice,
            needs=needs,
            sources=[_XLA_SEARCH],
        )


@rule("ptxas.wrong-copy", "ptxas-too-old", about="gpu-stack", requires=PLUGIN, by_release=True)
def wrong_copy(case: Case) -> Iterator[Finding]:
    """This release writes PTX for the wheel's ptxas, and hands it to an older one from PATH or a toolkit."""
    used, row = assembly(case) if is_cuda(case) else None, case.behaviour("ptxas-ignores-preferred")
    if not (used and row and matches(used.tool.version or "", f"<{row.values[0]}")):
        return
    is_unlisted = not used.hidden and not case.environment.complete
    if is_unlisted or (used.hidden and matches(used.hidden.version or "", f">={row.values[0]}")):
        needs, advice = _replace(case, used.replace(hidden=used.hidden or Tool()))
        finding = found(
            "error",
            f"XLA hands PTX for a newer ptxas to {_name(used)}, which refuses it",
            seen=describe(used.tool) + (f" hides {describe(used.hidden)}" if used.hidden else ""),
            needed=f"ptxas {row.values[0]} or newer first on PATH, or a later JAX",
            fix=advice or ("" if needs else _WHEEL_FIRST),
            needs=needs,
            sources=[row.source],
        )
        yield _hedged(used.replace(certain=used.certain and not is_unlisted), finding)


@rule("ptxas.too-old", "ptxas-too-old", requires=CUDA_RUNS, by_release=True)
def too_old(case: Case) -> Iterator[Finding]:
    """The ptxas that XLA picks does not know this GPU.

    XLA then says that it falls back to the driver, and fails.
    """
    used = assembly(case) if is_cuda(case) else None
    if used is None or used.kind != "ptxas":
        return
    unknown = [arch for arch in case.archs if _knows(case, used.tool, arch) is False]
    if not unknown:
        return
    row = case.matrix.first(Architecture, arch=unknown[0])
    is_dropped = bool(row and row.last_cuda and matches(used.tool.version or "", f">{row.last_cuda}"))
    floor = None if is_dropped or not row else row.first_cuda
    needs, advice = _replace(case, used, floor)
    if not row or numbers(floor or "")[:1] > ((case.backend and case.backend.major) or 0,):
        needs, advice = [Need("working-install")], ""
    finding = found(
        severity_for(case, unknown),
        f"{_name(used)} cannot compile for {unknown[0]}",
        seen=describe(used.tool) + (f" hides {describe(used.hidden)}" if used.hidden else ""),
        needed=f"ptxas {floor} or newer" if floor else f"a ptxas that knows {unknown[0]}",
        fix=advice,
        needs=needs,
        gpus=[gpu for arch in unknown for gpu in case.archs[arch]],
        cause="arch-unsupported" if is_dropped else "",
        sources=[_XLA_SEARCH, *([row.source] if row else [])],
    )
    yield _hedged(used, finding)


def _knows(case: Case, ptxas: Tool, arch: str) -> bool | None:
    if capability(arch) is None:
        return None
    if ptxas.accepts:
        return arch in ptxas.accepts
    row = case.matrix.first(Architecture, arch=arch)
    if not row or not ptxas.version:
        return None
    return matches(ptxas.version, f">={row.first_cuda or 0},<={row.last_cuda or 9999}")


@rule(
    "ptxas.newer-than-driver",
    "ptxas-newer-than-driver",
    requires=CUDA_STARTS,
    suppressed_by="ptxas.too-old",
    by_release=True,
)
def newer_than_driver(case: Case) -> Iterator[Finding]:
    """The assembler is of a newer CUDA than the driver.

    The driver cannot load the code of a newer major. A newer minor is fine, though releases before 0.4.37
    then compile on one thread.
    """
    # Old bug reports list a jaxlib whose CUDA support shows nowhere in its name.
    may_be_cuda = is_cuda(case) or (case.vendor == "nvidia" and not case.environment.complete)
    used = assembly(case) if may_be_cuda else None
    if used is None or not used.tool.version:
        return
    if case.driver_cuda is None:
        raise NotKnown("the driver's CUDA version is not known")
    version, row = numbers(used.tool.version), case.behaviour("driver-links")
    is_major = version[:1] > numbers(case.driver_cuda)[:1]
    if not is_major and not (row and version[:2] > numbers(case.driver_cuda)[:2]):
        return
    only_slows = not is_major and row is not None and "slows" in row.values
    needs, advice = _replace(case, used) if is_major and is_cuda(case) else ([], "")
    outcome = "XLA compiles on one thread" if only_slows else "the driver cannot load what it compiles"
    finding = found(
        "error" if is_major else "info" if only_slows else "warning",
        f"{_name(used)} is newer than the driver's CUDA {case.driver_cuda}, so {outcome}",
        seen=describe(used.tool) + (f" hides {describe(used.hidden)}" if used.hidden else ""),
        needed=f"an assembler of CUDA {case.driver_cuda} or older, or a newer driver",
        fix=advice
        if needs or advice
        else comment(f"Use the ptxas of CUDA {case.driver_cuda}, or a newer driver."),
        needs=needs,
        confidence="likely",
        sources=[sources.CUDA_MINOR, *([row.source] if row and not is_major else [])],
    )
    yield _hedged(used, finding)
