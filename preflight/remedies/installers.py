"""A change of packages as commands of pip, uv or conda. `projects` has those for a project's own tool."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from preflight.analysis.case import Case
from preflight.analysis.plugins import Backend
from preflight.matrix.loading import gpu_libraries
from preflight.model.snapshot.environment import JAX_LIBRARIES, Environment
from preflight.model.snapshot.manager import Manager
from preflight.remedies.change import Change
from preflight.remedies.request import is_from_conda
from preflight.remedies.resolver import is_jax, wheel_part
from preflight.versions import numbers
from preflight.versions.requirements import Requirement, parse_requirement

NEW_ENVIRONMENT = ".venv-jax"


def manager_of(environment: Environment) -> Manager:
    """As probed; for an older snapshot or pasted text, by the installer of JAX."""
    if is_from_conda(environment) and (environment.manager or Manager()).tool not in ("conda", "pixi"):
        return (environment.manager or Manager()).replace(tool="conda")
    if environment.manager:
        return environment.manager
    python = environment.python.value
    by_uv = any(package.installer == "uv" for package in environment.packages.values())
    return Manager("uv" if by_uv or (python and python.kind == "venv" and python.has_pip is False) else "pip")


def names_in(lines: Iterable[str]) -> list[str]:
    return [parse_requirement(line).name for line in lines]


def with_pip(change: Change, python: str | None, options: Sequence[str] = ()) -> list[str]:
    """pip cannot reinstall only some of what it installs, so beside an install those are removed first."""
    pip = [python or "python", "-m", "pip"]
    removed = [*change.uninstall, *(names_in(change.reinstall) if change.install else ())]
    again = [] if change.install else ["--force-reinstall", "--no-deps"]
    return [
        *command([*pip, "uninstall", "-y"], removed),
        *command([*pip, "install", *options, *again], [*change.install, *change.reinstall]),
    ]


def with_uv(change: Change, python: str | None) -> list[str]:
    where = ["--python", python] if python else []
    return [
        *command(["uv", "pip", "uninstall", *where], change.uninstall),
        *command(
            ["uv", "pip", "install", *where, *uv_reinstalls(change)], [*change.install, *change.reinstall]
        ),
    ]


def uv_reinstalls(change: Change) -> list[str]:
    return [word for name in names_in(change.reinstall) for word in ("--reinstall-package", name)]


def command(words: Sequence[str], subjects: Iterable[str]) -> list[str]:
    """No line where there is no subject."""
    distinct = list(dict.fromkeys(subjects))
    return [shlex.join([*words, *distinct])] if distinct else []


def in_new_environment(
    change: Change, environment: Environment, *, has_uv: bool, version: str | None = None
) -> list[str]:
    """uv finds or fetches the Python of another `version`."""
    python = environment.python.value
    base, new = version or (python and python.path) or "python3", f"{NEW_ENVIRONMENT}/bin/python"
    pinned = names_in(change.install)
    libraries = [
        p for name, p in environment.packages.items() if name in JAX_LIBRARIES and name not in pinned
    ]
    change = change.replace(install=(*change.install, *(f"{p.name}=={p.version}" for p in libraries)))
    create = ["uv", "venv", "--allow-existing", "--python", base] if has_uv else [base, "-m", "venv"]
    return [
        shlex.join([*create, NEW_ENVIRONMENT]),
        f". {NEW_ENVIRONMENT}/bin/activate",
        *(with_uv(change, new) if has_uv else with_pip(change, new)),
    ]


def with_conda(change: Change, case: Case, manager: Manager) -> list[str]:
    python = case.environment.python.value
    specs, wheels = conda_specs(change, case)
    prefix = ["--prefix", python.prefix] if python and python.prefix else []
    again = ["--force-reinstall"] if change.reinstall else []
    install = command(
        [manager.program or "conda", "install", "-y", *prefix, "-c", "conda-forge", *again], specs
    )
    return [
        *(cuda_override(change, case) + line for line in install),
        *with_pip(wheels, python.path if python else None),
    ]


def cuda_override(change: Change, case: Case) -> str:
    """On a login node the solver sees no driver, and would take the CPU's build or refuse."""
    major = cuda_major(change, case)
    return f"CONDA_OVERRIDE_CUDA={shlex.quote(case.driver_cuda or str(major))} " if major else ""


def cuda_major(change: Change, case: Case) -> int | None:
    backend = Backend(change.flavour) if change.flavour else case.backend
    return backend.major if backend and backend.platform == "cuda" else None


def conda_specs(change: Change, case: Case) -> tuple[list[str], Change]:
    """conda's part of a change, and what is left for the packages that were installed as wheels."""
    installed, specs, wheels = case.environment.packages, [], []
    for line in (*change.install, *change.reinstall):
        requirement = parse_requirement(line)
        present = installed.get(requirement.name)
        if present and present.installer != "conda" and not is_jax(requirement.name):
            wheels.append(line)
        elif requirement.name == "jax" or not is_jax(requirement.name):
            specs.append(_conda_spec(requirement, case, is_exact=line in change.reinstall))
    is_damaged = any(map(is_jax, names_in(change.reinstall)))
    if jaxlib := change.packages.get("jaxlib") or (installed.get("jaxlib") if is_damaged else None):
        major = cuda_major(change, case)
        specs += (
            [f"jaxlib={jaxlib.version}=cuda*", f"cuda-version={major}.*"]
            if major
            else [f"jaxlib={jaxlib.version}"]
        )
    if any(name in JAX_LIBRARIES for name in names_in(wheels)):
        wheels += [
            f"jax{each.specifier}" for each in map(parse_requirement, change.install) if each.name == "jax"
        ]
    left = Change(
        tuple(line for line in wheels if line not in change.reinstall),
        reinstall=tuple(line for line in wheels if line in change.reinstall),
    )
    return specs, left


def conda_name(name: str, case: Case) -> str:
    if not name.startswith("nvidia-"):
        return name.replace("ml-dtypes", "ml_dtypes").replace("opt-einsum", "opt_einsum")
    part = wheel_part(name)
    rows = gpu_libraries(case.matrix, "cuda").values()
    tools = {"cuda-nvcc": "cuda-nvcc-tools", "nvvm": "cuda-nvvm-tools"}
    return next((row.conda for row in rows if row.wheel == part), None) or tools.get(part, part)


def _conda_spec(requirement: Requirement, case: Case, *, is_exact: bool) -> str:
    """conda-forge does not have every patch release of NVIDIA's libraries."""
    name, specifier = conda_name(requirement.name, case), requirement.specifier
    if requirement.name.startswith("nvidia-") and specifier.startswith("==") and not is_exact:
        return f"{name}={'.'.join(map(str, numbers(specifier[2:])[:2]))}.*"
    return name + specifier
