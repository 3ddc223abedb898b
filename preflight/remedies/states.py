"""The snapshot that a plan would leave, for the rules to judge."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from preflight.analysis.case import Case
from preflight.analysis.libraries import is_probed
from preflight.model.fact import UNKNOWN, known
from preflight.model.report.finding import Need
from preflight.model.snapshot import Snapshot
from preflight.model.snapshot.environment import JAX_LIBRARIES, JAX_NEEDS, Environment, Interpreter, Package
from preflight.model.snapshot.node import Node
from preflight.remedies import Files
from preflight.remedies.change import Change
from preflight.remedies.installers import conda_name, names_in
from preflight.remedies.resolver import is_jax
from preflight.remedies.shell_fixes import Shell
from preflight.versions import matches, numbers
from preflight.versions.requirements import parse_requirement

LOST = "a path that the plan drops"  # the source of a library that has to be installed again
_COMPILED = "transformer-engine"  # no plan installs it
_FINDS_FILES = re.compile(r"PATH$|^LD_|_(ROOT|HOME)$|^PYTHON")
_USER_SITE = re.compile(r"/\.local/lib/python[^/]*/site-packages$")


def after_shell(snapshot: Snapshot, shell: Shell, files: Files | None) -> Snapshot:
    environment, variables = snapshot.environment, shell.variables
    names = {*variables.values, *snapshot.variables.values}
    changed = [name for name in names if variables.get(name) != snapshot.variables.get(name)]
    moves_files = any(map(_FINDS_FILES.search, changed))
    if files and (moves_files or "XLA_FLAGS" in changed) and (fresh := files.reread(variables)):
        environment = fresh
    elif moves_files:
        environment = _as_listed(environment)
        gone = {name for name, each in environment.packages.items() if _way_in(each, snapshot) in shell.met}
        if gone:  # what they hid is not known
            left = {name: each for name, each in environment.packages.items() if name not in gone}
            environment = environment.replace(packages=left, complete=False, minimum_jaxlib=UNKNOWN)
    if "jax" not in environment.packages:  # the JAX that takes its place reads the same options
        environment = environment.replace(options=snapshot.environment.options)
    lost = {
        name: package.replace(source=LOST, location=None)
        for name, package in snapshot.environment.packages.items()
        if name in JAX_LIBRARIES and name not in (*environment.packages, _COMPILED)
    }
    environment = environment.replace(packages={**environment.packages, **lost})
    return snapshot.replace(
        node=_node_after(snapshot.node, shell), environment=environment, variables=variables
    )


def lost_packages(before: Environment, after: Environment) -> list[str]:
    """JAX and its libraries, where only a path that the plan drops held them."""
    kept = {name for name, package in after.packages.items() if package.source != LOST}
    return [name for name in ("jax", *JAX_LIBRARIES) if name in before.packages and name not in kept]


def _node_after(node: Node, shell: Shell) -> Node:
    """Some facts of a node depend on the shell that read them."""

    def is_found(via: str, entry: str) -> bool:
        return not entry or entry in shell.variables.entries(via)

    driver, host, kinds = node.nvidia, node.host, {need.kind for need in shell.met}
    copies, nvml = driver.libcuda.value or (), driver.nvml_library.value
    if (left := tuple(copy for copy in copies if is_found(copy.via, copy.entry))) != copies:
        driver = driver.replace(libcuda=driver.libcuda.replace(value=left) if left else UNKNOWN)
    if nvml and not is_found(nvml.via, nvml.entry):
        driver = driver.replace(nvml=UNKNOWN, nvml_library=UNKNOWN)
    if "temp-dir" in kinds:
        host = host.replace(temp_dir=UNKNOWN)
    if "raise-limit" in kinds:
        host = host.replace(limits=UNKNOWN)
    return node.replace(nvidia=driver, host=host)


def _as_listed(environment: Environment) -> Environment:
    """Without what was read from the libraries' files, so that the rules infer it from the packages."""
    blank = Environment()
    return environment.replace(libraries=blank.libraries, compiler=blank.compiler, rocm_stack=None)


def after_change(
    case: Case, change: Change, files: Files | None, *, anew: bool, python: str | None
) -> Snapshot:
    before = case.environment
    if python:
        before = before.replace(python=known(Interpreter(python), "the plan"))
    replaced = {*change.uninstall, *(conda_name(name, case) for name in change.packages if change.conda)}
    kept = {
        name: package
        for name, package in before.packages.items()
        if name in JAX_LIBRARIES
        or not (anew or name in replaced or (change.flavour and change.conda and is_jax(name)))
    }
    fresh = {
        name: package
        for name, package in change.packages.items()
        if name not in kept
        or is_jax(name)
        or package.version != kept[name].version
        or (name in JAX_NEEDS and package.requires is None)
    }
    for name in kept.keys() & set(names_in(change.reinstall)):
        old = kept[name]  # without what was wrong with its files
        kept[name] = Package(
            name, old.version, old.source, old.location, old.requires, old.installer, old.build
        )
    touched = {*fresh, *names_in(change.reinstall)}
    unreadable = tuple(gap for gap in before.unreadable if gap.package not in touched and not anew)
    environment = before.replace(packages={**kept, **fresh}, unreadable=unreadable)
    if any(is_jax(name) or name.startswith("nvidia-") for name in (*touched, *change.uninstall)):
        environment = _as_listed(environment).replace(nvcc_is_namespace=UNKNOWN)
    if "jax" in fresh:
        environment = environment.replace(minimum_jaxlib=UNKNOWN, flags=before.flags.replace(support={}))
    if files and any("rocm" in name for name in (*touched, *change.uninstall)):
        environment = files.foresee(case.variables, environment) or environment
    return case.snapshot.replace(environment=environment)


def shadowing_paths(names: Iterable[str], snapshot: Snapshot) -> Iterator[Need]:
    """An install changes nothing while JAX, or one of these packages, comes from outside the environment."""
    packages = snapshot.environment.packages
    for name in (*filter(is_jax, packages), *names):
        if name in packages and (need := _way_in(packages[name], snapshot)):
            yield need


def mixing_paths(change: Change | None, snapshots: Iterable[Snapshot]) -> Iterator[Need]:
    """An older cuDNN wheel takes its parts from LD_LIBRARY_PATH first, so a pin alone would mix two releases.

    An entry stays where the job needs it for the driver or for CUDA's other libraries.
    """
    pins = [each for each in map(parse_requirement, change.install if change else ()) if "cudnn" in each.name]
    if not (change and pins and pins[0].specifier.startswith("==")):
        return
    for snapshot in snapshots:
        environment = snapshot.environment
        cudnn = environment.libraries.get("cudnn")
        names = (*change.packages, *environment.packages)
        if not cudnn or not any(name.startswith("nvidia-cuda-runtime") for name in names):
            continue
        drivers = {copy.entry for copy in snapshot.node.nvidia.libcuda.value or ()}
        for copy in filter(None, (cudnn.copy, *cudnn.hidden)):
            is_other = not copy.package and not pins[0].allows(copy.version or "0")
            if is_other and copy.via == "LD_LIBRARY_PATH" and copy.entry not in drivers:
                yield Need("drop-entry", copy.via, copy.entry)


def rival_compiler(change: Change | None, case: Case) -> Iterator[Need]:
    """JAX prefers CUDA_ROOT to the compiler of its wheels. No rule could say so while the plugin was not there."""
    nvcc = next((p for name, p in change.packages.items() if "cuda-nvcc" in name), None) if change else None
    environment = case.environment
    if not (nvcc and case.variables.get("CUDA_ROOT") and environment.toolkits.known) or is_probed(case):
        return
    toolkit = next((each for each in environment.toolkits.value or () if each.via == "CUDA_ROOT"), None)
    major, minor, *_ = (*numbers(nvcc.version), 0, 0)
    if not toolkit or (toolkit.version and not matches(toolkit.version, f"=={major},>={major}.{minor}")):
        yield Need("unset", "CUDA_ROOT")


def is_in_user_site(environment: Environment) -> bool:
    """For the system's Python, the user's site directory is the user's environment."""
    python, jax = environment.python.value, environment.packages.get("jax")
    return bool(python and python.kind == "system" and jax and _USER_SITE.search(jax.location or ""))


def _way_in(package: Package, snapshot: Snapshot) -> Need | None:
    python, location = snapshot.environment.python.value, package.location or ""
    if python and python.prefix and location.startswith(f"{python.prefix}/lib"):
        return None
    for entry in filter(None, snapshot.variables.entries("PYTHONPATH")):
        if location == (path := os.path.normpath(entry)) or location.endswith(f"/{path}"):
            return Need("drop-entry", "PYTHONPATH", entry)
    if _USER_SITE.search(location) and not is_in_user_site(snapshot.environment):
        return Need("set", "PYTHONNOUSERSITE", "1")
    return None
