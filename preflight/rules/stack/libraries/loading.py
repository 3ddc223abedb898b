"""Libraries that the loader cannot find, or cannot link."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.analysis.case import Case
from preflight.analysis.impact import impact_of
from preflight.analysis.libraries import is_probed, libraries
from preflight.analysis.library_failures import BUS_ERROR, CXX, Failure, failures, stops_import
from preflight.analysis.rocm import rocm_toolkits
from preflight.analysis.wheels import library_rows, wheel_for
from preflight.matrix.loading import GpuLibrary
from preflight.model.fact import NotKnown
from preflight.model.report.finding import Finding, Need
from preflight.model.snapshot.libraries import Copy, Gap
from preflight.rules import sources
from preflight.rules.needs import all_wheels, leave_rocm, require_rocm_seen, supply, whole_rocm
from preflight.rules.preconditions import PLUGIN, PLUGIN_LOADS
from preflight.rules.rule import found, rule, without_gpu
from preflight.rules.shadowing import shadowing, victims_of
from preflight.rules.sources import LD_SO
from preflight.rules.wording import describe, sentence, title_of, titles
from preflight.text import comment
from preflight.versions import matches, numbers

# For profiling and monitoring. Only some builds of the plugin link to each.
_ROCM_TOOLS = ("librocprofiler", "libroctracer", "libroctx", "librocm_smi", "libamd_smi", "librocm-core")


@rule("libraries.missing", "library-missing", about="gpu-stack", requires=PLUGIN_LOADS, searches_system=True)
def missing(case: Case) -> Iterator[Finding]:
    """A CUDA or ROCm library is nowhere on the loader's path.

    From 0.6.1 the CUDA plugin then leaves the GPU for the CPU; older releases fail at the first use. In a list of
    packages, it shows only where the plugin is built for another ROCm than the one installed.
    """
    lacks = [failure for failure in failures(case) if failure.gap.kind == "library"]
    if case.backend and not is_probed(case):
        yield from (_other_rocm(failure) for failure in lacks if failure.gap.inferred)
        raise NotKnown("the libraries were not read from their files")
    impact = impact_of(case, [name for failure in lacks for name in failure.victims])
    if not case.backend or not impact:
        return
    names = [failure.gap.library for failure in lacks]
    sonames = [failure.gap.subject for failure in lacks]
    needs, advice = _where_to_get(case, names, sonames)
    more = f" and {len(sonames) - 2} more" if len(sonames) > 2 else ""
    asked = [f.gap.subject + (f" (for {f.gap.needed_by})" if f.gap.needed_by else "") for f in lacks]
    older = _older_major(case, lacks)
    yield found(
        impact.severity,
        f"The loader finds no {(', ' if more else ' or ').join(sonames[:2])}{more}, so {impact.outcome}",
        seen=f"{', '.join(asked)}: in no wheel, on no search path, not in the loader cache" + older,
        needed="these libraries, from wheels or from a toolkit on LD_LIBRARY_PATH",
        fix=advice,
        needs=needs,
        impact=impact,
        cause="library-too-old" if older else "",
        sources=[
            sources.JAX_CUDA_LOADER if case.backend.platform == "cuda" else sources.JAX_ROCM_LOADER,
            LD_SO,
        ],
    )


def _other_rocm(failure: Failure) -> Finding:
    gap, installed = failure.gap, (failure.gap.copy or Copy()).version or ""
    return found(
        failure.impact.severity,
        f"The plugin is built for {gap.subject}, and ROCm {installed} is installed",
        seen=f"{gap.needed_by}; ROCm {installed}",
        needed=f"{gap.subject}, or a plugin for ROCm {installed}",
        fix=comment(f"Or use {gap.subject}."),
        needs=[Need("working-install")],
        confidence=gap.inferred or "certain",
        inferred=True,
        cause="library-too-old" if numbers(installed) < numbers(gap.subject.split()[1]) else "",
        sources=[f"the published wheels of {gap.needed_by}"],
    )


def _older_major(case: Case, lacks: list[Failure]) -> str:
    """Where all that is wrong is a wheel of an earlier major, as cuDNN 8 under a JAX for cuDNN 9."""
    row = library_rows(case).get(lacks[0].gap.library)
    wheel = row and wheel_for(case, row)
    version = wheel and case.environment.version_of(wheel.name)
    if (
        len(lacks) == 1
        and wheel
        and version
        and matches(version, "<" + lacks[0].gap.subject.rpartition(".")[2])
    ):
        return f"; {wheel.name} is {version}"
    return ""


def _where_to_get(case: Case, names: list[str], sonames: list[str]) -> tuple[list[Need], str]:
    backend = case.backend
    assert backend is not None
    if "pjrt" in names:
        return [Need("reinstall", f"{backend.package.name}=={backend.version}")], ""
    if backend.platform == "rocm":
        return _rocm_advice(case, sonames)
    rows = library_rows(case)
    others = [name for name in names if name not in rows]
    advice = comment(f"Install the system's {titles(case, others)}.") if others else ""
    needs = [need for name in names if name in rows for need in _restore(case, rows[name])]
    if len({rows[name].wheel for name in names if name in rows}) <= 2:
        return needs, advice
    purged = [need for need in needs if need.kind == "reinstall"]
    if len(set(purged)) > 2:  # the libraries that only these would open are likely gone too
        purged = [need for row in rows.values() for need in _restore(case, row) if need.kind == "reinstall"]
    advice = comment(f"Or load a module with CUDA {backend.major} and cuDNN.")
    return [all_wheels(case), *dict.fromkeys(purged)], advice


def _restore(case: Case, row: GpuLibrary) -> list[Need]:
    """An installer does nothing about a package that it believes to be there."""
    wheel = wheel_for(case, row)
    version = wheel and (
        case.environment.version_of(wheel.name) or case.environment.version_of(row.conda or "")
    )
    if wheel and version and wheel.allows(version):
        return [Need("reinstall", f"{wheel.name}=={version}")]
    return supply(case, [row.name])


def _rocm_advice(case: Case, sonames: list[str]) -> tuple[list[Need], str]:
    toolkits = rocm_toolkits(case)
    require_rocm_seen(case, toolkits)
    path = case.variables.get("LD_LIBRARY_PATH") or ""
    major = case.backend.major if case.backend else None
    for at, toolkit in enumerate(toolkits):
        if numbers(toolkit.version or "")[:1] != (major,):
            continue
        in_front = (each for each in toolkits[:at] if numbers(each.version or "")[:1] not in ((), (major,)))
        if needs := [need for each in in_front for need in leave_rocm(case, each)]:
            return needs, ""
        directory = f"{toolkit.root}/lib"
        # The plugins for ROCm 6 do not look in /opt/rocm by themselves.
        is_unseen = toolkit.via in ("ROCM_PATH", "ROCM_HOME") or (
            major == 6 and toolkit.via == "the usual place"
        )
        if is_unseen and directory not in case.variables.entries("LD_LIBRARY_PATH"):
            return [Need("set", "LD_LIBRARY_PATH", ":".join(filter(None, (directory, path))))], ""
    majors = {numbers(toolkit.version or "")[:1] for toolkit in toolkits}
    # Another build of the plugin needs no admin.
    if majors and all(name.startswith(_ROCM_TOOLS) for name in sonames):
        return [Need("working-install", value=" ".join(sonames))], whole_rocm(case)
    return [Need("working-install")] if majors and not majors & {(), (major,)} else [], whole_rocm(case)


@rule("libraries.shadowed", "library-shadowed", about="gpu-stack", requires=PLUGIN_LOADS)
def shadowed(case: Case) -> Iterator[Finding]:
    """A copy that lacks a needed symbol wins over one that has it.

    The usual one is an old libnvJitLink on LD_LIBRARY_PATH: JAX does not load the wheel's copy by path, so
    cuSPARSE binds to the old one and fails. Old copies of libraries that JAX loads by path do no harm. For a
    list of packages it is a warning, since the toolkit's version is guessed from its directory's name.
    """
    for failure in failures(case):
        if failure.is_shadowed and not stops_import(failure):
            yield shadowing(case, failure)


@rule("libraries.symbol-missing", "library-too-old", about="gpu-stack", requires=PLUGIN_LOADS)
def symbol_missing(case: Case) -> Iterator[Finding]:
    """A library lacks a symbol that another imports from it.

    NVIDIA's wheels require each other without versions, so a pin on one of them, often torch's, can leave a
    pair that satisfies every requirement and cannot load. For a list of packages, the `pairings` table has what
    each wheel imports.
    """
    for failure in failures(case):
        gap = failure.gap
        if gap.kind in ("symbol", "version") and gap.copy and gap.library != CXX and not failure.is_shadowed:
            from preflight.analysis.inferred import symbol_floor

            floor = symbol_floor(case, libraries(case), failure.victims, gap.library)
            title = title_of(case, gap.library)
            newer = f">{gap.copy.version}" if gap.copy.version else ""
            needs = supply(case, [gap.library], f">={floor}" if floor else newer)
            yield found(
                failure.impact.severity,
                sentence(f"{title} is too old for {victims_of(case, failure)}, so {failure.impact.outcome}"),
                seen=f"{describe(gap.copy)} lacks {gap.subject}, which {gap.needed_by} imports",
                needed=f"{title} {floor} or newer" if floor else f"a newer {title}",
                fix="" if needs else comment(f"Use the release that {gap.needed_by} was built for."),
                needs=needs,
                impact=failure.impact,
                confidence=gap.inferred or "certain",
                inferred=bool(gap.inferred),
                sources=[LD_SO],
            )


@rule("libraries.damaged", "library-missing", about="any", requires=PLUGIN)
def damaged(case: Case) -> Iterator[Finding]:
    """A library's file is truncated, or is no library. An install that ran out of quota leaves such files.

    JAX loads its plugins under JAX_PLATFORMS=cpu too, so a file that crashes the loader stops such a job as well.
    """
    for failure in failures(case):
        gap = failure.gap
        if gap.kind == "unreadable" and gap.copy and not failure.is_shadowed:
            package = _package_at(case, gap)
            version = case.environment.version_of(package or "")
            finding = found(
                failure.impact.severity,
                f"{gap.needed_by} is damaged, so {failure.impact.outcome}",
                seen=f"{gap.copy.path}: {gap.subject}",
                needed="a whole copy",
                fix="" if version else comment(f"Restore or remove {gap.copy.path}."),
                needs=[Need("reinstall", f"{package}=={version}")] if version else [],
                impact=failure.impact,
                sources=[LD_SO],
            )
            stops_cpu = case.expectation.cpu_chosen and failure.impact == BUS_ERROR
            yield finding if case.expectation.expected or stops_cpu else without_gpu(finding, case)


def _package_at(case: Case, gap: Gap) -> str | None:
    """A damaged file no longer matches its RECORD, so its place has to tell."""
    path = (gap.copy and gap.copy.path) or ""
    row = library_rows(case).get(gap.library)
    wheel = wheel_for(case, row) if row else None
    names = {"jaxlib": "jaxlib", "nvidia": wheel.name if wheel else ""}
    if backend := case.backend:
        names |= {
            "jax_plugins": backend.package.name,
            f"jax_{backend.flavour}_plugin": f"jax-{backend.flavour}-plugin",
        }
    for directory, name in names.items():
        package = case.environment.packages.get(name)
        if package and path.startswith(f"{package.location}/{directory}/"):
            return package.name
    return None
