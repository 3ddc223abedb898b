"""The facts that the loader would give, inferred from a list of packages where the files cannot be read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from preflight.analysis.case import Case
from preflight.analysis.plugins import Backend
from preflight.analysis.rocm import rocm_version, rocm_wanted
from preflight.analysis.wheels import library_rows, published_build
from preflight.matrix.loading import GpuLibrary, Pairing
from preflight.model.snapshot.environment import Package
from preflight.model.snapshot.libraries import Copy, Gap, Library
from preflight.versions import matches, numbers

_TOOLKIT_DIRECTORY = (
    r"(?i)(?:^|/)cuda(?:[-_]?toolkit)?[-_/]?(\d\d\.\d)[\w.-]*(?:/targets/[\w-]+)?/lib(?:64)?/?$"
)
_FIRST_ROCM_WITH_HIP_7 = 7  # ROCm 10 still has libamdhip64.so.7


def inferred_libraries(case: Case, backend: Backend) -> dict[str, Library]:
    stated = case.environment.libraries
    found = {name: each for name, each in stated.items() if each.copy and each.copy.via == "stated"}
    own = (("pjrt", backend.package, f"{backend.platform}_pjrt"), ("plugin", backend.plugin, "plugin"))
    for name, package, part in own:
        if package and not backend.monolithic:
            # The plugin pins its pjrt package, which a pasted list often leaves out.
            found[name] = _listed(case, package.replace(name=f"jax-{backend.flavour}-{name}"), part)
    for row in library_rows(case).values():
        names = (*case.wheel_names(row.wheel), row.conda or "")
        package = next(filter(None, map(case.environment.packages.get, names)), None)
        if package and package.version and (package.name != row.conda or row.name not in found):
            rival = _rival(case, row, package)
            found[row.name] = _listed(case, package, row.build_part).replace(rival=rival)
    gaps = _rocm_gaps(case, backend) if backend.platform == "rocm" else _symbol_gaps(case, backend, found)
    for name, gap in list(gaps):
        library = found.get(name) or _listed(case, backend.package, None)
        found[name] = library.replace(gap=library.gap or gap)  # the loader stops at the first
    return found


def _listed(case: Case, package: Package, part: str | None) -> Library:
    library = Library(copy=Copy(version=package.version or None, package=package.name))
    build = published_build(case, package, part) if part else None
    if build is None:
        return library
    return library.replace(targets=build.targets, accepts=build.accepts or None, compilers=build.compilers)


def _rival(case: Case, row: GpuLibrary, package: Package) -> Copy | None:
    stem, suffix, _ = package.name.rpartition("-cu")
    others = case.environment.packages.values() if row.shared_files and suffix else ()
    rivals = (other for other in others if other is not package and other.name.rpartition("-cu")[0] == stem)
    return next((Copy(version=other.version, package=other.name) for other in rivals), None)


def symbol_floor(
    case: Case, found: Mapping[str, Library], importers: Iterable[str], provider: str
) -> str | None:
    """The oldest version of `provider` that has what these libraries import from it."""
    floors = [_imports(case, found[name]).get(provider) for name in importers if name in found]
    return max(filter(None, floors), key=numbers, default=None)


def _imports(case: Case, library: Library) -> Mapping[str, str]:
    copy = library.copy
    row = (
        copy
        and copy.package
        and copy.version
        and case.matrix.first(Pairing, version=copy.version, name=copy.package)
    )
    return row.needs if row else {}


def _symbol_gaps(case: Case, backend: Backend, found: Mapping[str, Library]) -> Iterator[tuple[str, Gap]]:
    """A listed wheel surely loads. A toolkit's version is only guessed from its directory, so it comes last."""
    wheels = [
        (name, each.copy) for name, each in reversed([*found.items()]) if each.copy and each.copy.is_sure
    ]
    for provider, copy in (*wheels, *_toolkit_nvjitlink(case, backend)):
        for name, library in found.items():
            floor = _imports(case, library).get(provider)
            if floor and library.copy and matches(copy.version or "", f"<{floor}"):
                subject, importer = (
                    f"the symbols of {floor}",
                    f"{library.copy.package} {library.copy.version}",
                )
                gap = Gap("symbol", subject, provider, importer, copy, inferred="likely")
                if copy.entry:
                    wheel = Copy(package=case.wheel_names(provider)[0])
                    gap = gap.replace(mended_by=wheel, inferred="possible")
                yield name, gap


def _toolkit_nvjitlink(case: Case, backend: Backend) -> list[tuple[str, Copy]]:
    """JAX does not load nvJitLink by path, so the first toolkit on LD_LIBRARY_PATH supplies it."""
    for entry in case.variables.entries("LD_LIBRARY_PATH"):
        named = re.search(_TOOLKIT_DIRECTORY, entry[-200:])
        if named and numbers(named[1])[0] == backend.major:
            return [("nvjitlink", Copy(f"{entry}/libnvJitLink.so", "LD_LIBRARY_PATH", entry, named[1]))]
    return []


def _rocm_gaps(case: Case, backend: Backend) -> Iterator[tuple[str, Gap]]:
    """ROCm 6 and 7 name their libraries differently. Within a major, a newer build may need later ones."""
    installed = rocm_version(case) or ""
    if not (numbers(installed) and backend.major):
        return
    major = numbers(installed)[0]
    wanted = (
        str(backend.major)
        if backend.monolithic
        else rocm_wanted(case.matrix, backend.flavour, backend.version)
    )
    if major != backend.major or matches(installed, f"<{wanted}"):
        is_renamed = major != backend.major and min(major, backend.major) < _FIRST_ROCM_WITH_HIP_7
        plugin, rocm = f"{backend.package.name} {backend.version}", Copy(version=installed, package="ROCm")
        gap = Gap("library", f"ROCm {wanted}", "amdhip64", plugin, rocm)
        yield "pjrt", gap.replace(inferred="likely" if is_renamed else "possible")
