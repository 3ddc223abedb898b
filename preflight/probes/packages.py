"""Installed packages, from their metadata directories. Only those that bear on JAX are opened."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from preflight.analysis.plugins import plugin_flavour
from preflight.model.fact import known
from preflight.model.snapshot.environment import (
    JAX_LIBRARIES,
    JAX_NEEDS,
    TENSORFLOW,
    Environment,
    Package,
    Unreadable,
    canonical_name,
)
from preflight.probes import sysfs
from preflight.probes.package_files import match_of, with_files
from preflight.versions import numbers
from preflight.versions.requirements import parse_requirement

_JAX = ("jax", "jaxlib")
_GPU_PREFIXES = ("nvidia-", "rocm", "cuda-toolkit", "libtpu")
_CONDA_PREFIXES = ("cuda", "cudnn", "nccl", "libcu", "libnvjitlink", "rocm", "hip")
_CONDA_OTHERS = ("libcurl", "libcups")
_HEADER_BYTES = 1 << 17


class _Entry(NamedTuple):
    location: str
    folder: str  # its .dist-info or .egg-info
    version: str


def is_gpu_stack(name: str) -> bool:
    return (
        name in _JAX
        or bool(plugin_flavour(name))
        or (name.startswith(_GPU_PREFIXES) and name != "nvidia-ml-py")
    )


def with_packages(environment: Environment) -> Environment:
    entries, modules, unreadable = _list(environment.search_path)
    packages: dict[str, Package] = {}
    for name in sorted(entries):
        if is_gpu_stack(name) or name == "torch":
            packages[name] = _read(name, entries[name], unreadable)
    required = {
        parse_requirement(line).name for name in _JAX if name in packages for line in _hard(packages[name])
    }
    for name in sorted({*_JAX, *JAX_NEEDS, *JAX_LIBRARIES, *required} - packages.keys()):
        if entry := entries.get(name):
            packages[name] = _read(name, entry, [])
        elif location := _importable(name, modules):
            packages[name] = Package(name, "", f"{location}/{name}", location)
    for name in entries.keys() & TENSORFLOW:
        packages[name] = Package(name, entries[name].version, entries[name].folder, entries[name].location)
    for name in packages.keys() & {*_JAX, *JAX_NEEDS, *filter(plugin_flavour, packages)}:
        packages[name] = _as_imported(with_files(_with_install_record(packages[name])), modules)
    leftovers = {
        name: each for name, each in packages.items() if plugin_flavour(name) and not each.importable
    }
    packages = _plugins_without_metadata(modules) | {n: p for n, p in packages.items() if n not in leftovers}
    python = environment.python.value
    if python and python.kind == "conda":
        packages = _with_conda(packages, f"{python.prefix}/conda-meta")
    environment = environment.replace(
        complete=True,
        python=environment.python.replace(value=python and python.replace(has_pip="pip" in entries)),
        packages=packages,
        leftovers=leftovers,
        unreadable=tuple(unreadable),
    )
    return _with_jax_sources(environment, modules)


def with_dependents(environment: Environment) -> Environment:
    """Adds the packages whose requirements a fix could break. This opens every package's metadata."""
    entries, _, _ = _list(environment.search_path)
    packages = dict(environment.packages)
    for name in sorted(entries.keys() - (packages.keys() - {*JAX_LIBRARIES, *TENSORFLOW})):
        package = _read(name, entries[name], [])
        bearing = [line for line in _hard(package) if _bears_on_jax(line)]
        if bearing:
            packages[name] = packages.get(name, package).replace(requires=tuple(bearing))
    return environment.replace(packages=packages, beside_jax=_beside_jax(environment))


def _beside_jax(environment: Environment) -> tuple[str, ...] | None:
    """What the job would lose with the path that holds JAX, and no plan installs again."""
    jax, python = environment.packages.get("jax"), environment.python.value
    if not (jax and jax.location and python) or jax.location.startswith(f"{python.prefix}/"):
        return None
    entries, _, unreadable = _list([jax.location])
    restored = (*_JAX, *JAX_NEEDS, *JAX_LIBRARIES, "pip", "setuptools", "wheel")
    others = {
        name
        for name in entries
        if not (name in restored or name.startswith("nvidia-") or plugin_flavour(name))
    }
    if os.path.isdir(f"{jax.location}/_rocm_sdk_core"):
        others.add("rocm-sdk-core")
    return None if unreadable else tuple(sorted(others))


def _bears_on_jax(line: str) -> bool:
    """Nearly everything requires NumPy, so only a cap on it counts."""
    wanted = parse_requirement(line)
    is_capped = any(sign in wanted.specifier for sign in ("<", "==", "~="))
    return is_gpu_stack(wanted.name) or (is_capped and wanted.name in (*JAX_NEEDS, *JAX_LIBRARIES))


def _hard(package: Package) -> list[str]:
    return [line for line in package.requires or () if not parse_requirement(line).extra]


def _list(search_path: Sequence[str]) -> tuple[dict[str, _Entry], dict[str, list[str]], list[Unreadable]]:
    """The first metadata of each name, the directories that hold JAX's modules, and what could not be listed."""
    entries: dict[str, _Entry] = {}
    modules: dict[str, list[str]] = {name.replace("-", "_"): [] for name in (*_JAX, *JAX_NEEDS)}
    unreadable = []
    for location in search_path:
        try:
            names = os.listdir(location)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            unreadable.append(Unreadable(location, error.strerror or str(error)))
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                project, _, rest = name.rpartition(".")[0].partition("-")
                entry = _Entry(location, f"{location}/{name}", rest.partition("-")[0])
                earlier = entries.setdefault(key := canonical_name(project), entry)
                if earlier is not entry:
                    entries[key] = _real(key, earlier, entry)
            elif name in modules or (name.startswith("jax_") and name.endswith(("_plugin", "_plugins"))):
                modules.setdefault(name, []).append(location)
    return entries, modules, unreadable


def _real(name: str, earlier: _Entry, later: _Entry) -> _Entry:
    """A botched upgrade or removal leaves metadata behind. Where both have their files, Python takes the first."""
    is_read = is_gpu_stack(name) or name in JAX_NEEDS
    first, second = (match_of(each.folder, name) if is_read else 1 for each in (earlier, later))
    if earlier.location != later.location:
        return earlier if first > 0 else later
    return max(
        earlier, later, key=lambda each: (first if each is earlier else second, _modified(each.folder))
    )


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def _importable(name: str, modules: Mapping[str, list[str]]) -> str | None:
    module = name.replace("-", "_")
    return next(
        (place for place in modules.get(module, ()) if os.path.isfile(f"{place}/{module}/__init__.py")), None
    )


def _as_imported(package: Package, modules: Mapping[str, list[str]]) -> Package:
    """Where the files are gone, a copy without metadata elsewhere on the path may stand in."""
    location = None if package.importable else _importable(package.name, modules)
    is_elsewhere = location not in (None, package.location)
    return Package(package.name, "", f"{location}/{package.name}", location) if is_elsewhere else package


def _plugins_without_metadata(modules: Mapping[str, list[str]]) -> dict[str, Package]:
    """JAX finds a plugin by its modules, so one that was built in place or copied there works too."""
    files = {
        (canonical_name(module), place): f"{module}/_solver.so"
        for module, places in modules.items()
        for place in places
    }
    for place in modules.get("jax_plugins", ()):
        for module in sysfs.listdir(f"{place}/jax_plugins"):
            files[f"jax-{module.removeprefix('xla_')}-pjrt", place] = f"jax_plugins/{module}/__init__.py"
    return {
        name: Package(name, "", f"{place}/{os.path.dirname(file)}", place)
        for (name, place), file in files.items()
        if plugin_flavour(name) and os.path.exists(f"{place}/{file}")
    }


def _headers(text: str) -> Iterable[tuple[str, str]]:
    """Without continued lines: SciPy's licence has a thousand."""
    lines = text.replace("\r\n", "\n").partition("\n\n")[0].split("\n")
    pairs = [line.partition(":") for line in lines if not line.startswith((" ", "\t"))]
    return [(key.lower(), value.strip()) for key, colon, value in pairs if colon]


def _read(name: str, entry: _Entry, unreadable: list[Unreadable]) -> Package:
    package = Package(name, entry.version, entry.folder, entry.location)
    is_wheel = entry.folder.endswith(".dist-info")
    path = (
        f"{entry.folder}/{'METADATA' if is_wheel else 'PKG-INFO'}"
        if is_wheel or os.path.isdir(entry.folder)
        else ""
    )
    try:
        headers = list(_headers(sysfs.read_or_raise(path or entry.folder, _HEADER_BYTES)))
    except OSError as error:
        unreadable.append(Unreadable(path or entry.folder, error.strerror or str(error), name))
        return package
    version = next((value for key, value in headers if key == "version"), "")
    if not numbers(version):
        unreadable.append(Unreadable(path or entry.folder, "it is corrupt: it states no version", name))
        return package
    # JAX has an extra for each AMD GPU; they add nothing to its others.
    requires = [value for key, value in headers if key == "requires-dist" and "-device-gfx" not in value]
    if name in JAX_NEEDS:  # their many extras bear on nothing
        requires = [line for line in requires if "extra" not in line]
    return package.replace(version=version, requires=tuple(requires))


def _with_install_record(package: Package) -> Package:
    tags = [value for key, value in _headers(sysfs.read(f"{package.source}/WHEEL") or "") if key == "tag"]
    platforms = [platform for tag in tags for platform in tag.rpartition("-")[2].split(".")]
    legacy = {"manylinux2014": "manylinux_2_17", "manylinux2010": "manylinux_2_12"}
    parts = [
        (legacy.get(p[:13], p[:13]) + p[13:]).split("_", 3) for p in platforms if p.startswith("manylinux")
    ]
    floors = [(f"{part[1]}.{part[2]}", part[3]) for part in parts if len(part) == 4]
    glibc, machine = min(floors, key=lambda floor: numbers(floor[0]), default=(None, None))
    pythons = {tag.split("-")[0][2:] if tag.partition("-")[2].startswith("cp") else "" for tag in tags}
    python = pythons.pop() if len(pythons) == 1 else ""
    return package.replace(
        python=f"{python[0]}.{python[1:]}" if python.isdecimal() else None,
        installer=sysfs.read(f"{package.source}/INSTALLER", 64) or None,
        editable=_editable_folder(package) is not None,
        glibc=glibc,
        machine=machine,
    )


def _editable_folder(package: Package) -> str | None:
    try:
        origin = json.loads(sysfs.read(f"{package.source}/direct_url.json") or "{}")
        editable, url = origin["dir_info"]["editable"], str(origin["url"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    from urllib.parse import unquote

    return unquote(url.removeprefix("file://")) if editable else None


def _with_conda(packages: dict[str, Package], meta: str) -> dict[str, Package]:
    """File names there are name-version-build.json, which says all that is needed."""
    for file in sysfs.listdir(meta):
        parts = file.removesuffix(".json").rsplit("-", 2)
        if len(parts) == 3 and file.endswith(".json"):
            name, version, build = canonical_name(parts[0]), parts[1], parts[2]
            installed = packages.get(name)
            # pip can replace a conda package and leave its record behind.
            if (
                installed
                and installed.installer in (None, "conda")
                and numbers(installed.version) == numbers(version)
            ):
                packages[name] = installed.replace(installer="conda", build=build)
            elif not installed and name.startswith(_CONDA_PREFIXES) and name not in _CONDA_OTHERS:
                packages[name] = Package(name, version, f"{meta}/{file}", installer="conda", build=build)
    return packages


def _literal(source: str, name: str) -> str | None:
    """The string that a line of Python assigns to `name` at the top level."""
    for line in source.splitlines():
        if line.startswith((f"{name} =", f"{name}:")):
            quoted = line.partition("=")[2].replace("'", '"').split('"')
            if len(quoted) > 2 and numbers(quoted[1]):
                return quoted[1]
    return None


def _with_jax_sources(environment: Environment, modules: Mapping[str, list[str]]) -> Environment:
    """JAX compares the versions in its version.py files, which for a checkout may be newer than its metadata."""
    packages = dict(environment.packages)
    for name in packages.keys() & _JAX:
        package = packages[name]
        location = _importable(name, modules) or (_editable_folder(package) if package.editable else None)
        source = sysfs.read(path := f"{location}/{name}/version.py") if location else None
        if not source:
            continue
        version = _literal(source, "_release_version") or _literal(source, "_version")
        version = version or _literal(source, "__version__")
        if version and numbers(version) != numbers(package.version):
            package = package.replace(version=version, requires=None, source=path)
        kernels = (
            kind for kind in ("cuda", "rocm") if os.path.exists(f"{location}/{name}/{kind}/_solver.so")
        )
        packages[name] = package.replace(location=location, built_in=next(kernels, None))
        if name == "jax" and (minimum := _literal(source, "_minimum_jaxlib_version")):
            environment = environment.replace(minimum_jaxlib=known(minimum, path))
    return environment.replace(packages=packages)
