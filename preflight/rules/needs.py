"""The changes that the findings of several rules ask for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sized

from preflight.analysis.case import Case
from preflight.analysis.plugins import jax_requirement
from preflight.analysis.rocm import is_inside, rocm_toolkits, rocm_wanted
from preflight.analysis.wheels import declared, library_rows, wheel_for
from preflight.model.fact import NotKnown
from preflight.model.report.finding import Need
from preflight.model.snapshot.environment import Toolkit
from preflight.model.snapshot.libraries import Copy
from preflight.text import comment
from preflight.versions import matches, numbers


def step_aside(winner: Copy, hidden: Iterable[Copy], right: Copy) -> tuple[list[Need], str]:
    """The needs and advice that let `right` win. Every copy in front of it has to go."""
    ahead = [winner]
    for copy in hidden:
        if copy.path == right.path:
            break
        ahead.append(copy)
    needs = [Need("drop-entry", copy.via, copy.entry) for copy in ahead if copy.via.startswith("LD_")]
    if winner.via == "process":
        return needs, comment("Start JAX (jax.devices()) before importing the package that loads this copy.")
    if winner.via.startswith("LD_"):
        return needs, ""
    return needs, comment(f"Remove {winner.path}, or put the directory of {right.path} on LD_LIBRARY_PATH.")


def leave_rocm(case: Case, toolkit: Toolkit) -> list[Need]:
    """All that leads to this ROCm goes together, or its linker and its version would stay in use."""
    root, variables = os.path.normpath(toolkit.root or ""), case.variables
    entries = [each for each in variables.entries("LD_LIBRARY_PATH") if is_inside(each, toolkit)]
    names = [
        name for name in ("ROCM_PATH", "ROCM_HOME") if os.path.normpath(variables.get(name) or "") == root
    ]
    return [
        *(Need("drop-entry", "LD_LIBRARY_PATH", entry) for entry in entries),
        *(Need("unset", name) for name in names),
    ]


def supply(case: Case, names: Iterable[str], bound: str = "") -> list[Need]:
    """The wheels that bring a good copy of each library. `bound` replaces JAX's own lower bound."""
    rows = [row for name, row in library_rows(case).items() if name in set(names)]
    needs = []
    for wheel in filter(None, (wheel_for(case, row) for row in rows)):
        kept = [part for part in wheel.specifier.split(",") if part and not (bound and part.startswith(">"))]
        needs.append(Need("install", wheel.name + ",".join(filter(None, (bound, *kept)))))
    return list(dict.fromkeys(needs))


def all_wheels(case: Case) -> Need:
    """This JAX with the extra that brings every CUDA library."""
    version = case.environment.version_of("jax")
    return Need("install", jax_requirement(case.backend, f"=={version}" if version else ""))


def get_wheel(case: Case, name: str, floor: str | None = None) -> list[Need]:
    version, wanted = case.environment.version_of(name), declared(case).get(name)
    row = case.behaviour("refused-ptxas")
    if version and row and not floor and any(matches(version, bound) for bound in row.values):
        return [Need("install", f"{name}>{version}")]
    if version and not floor and (not wanted or wanted.allows(version)):
        return [Need("reinstall", f"{name}=={version}")]
    return [Need("install", name + (f">={floor}" if floor else wanted.specifier if wanted else ""))]


def require_rocm_seen(case: Case, seen: Sized) -> None:
    if case.node.amd.rocm.known and not seen:
        raise NotKnown("the node has a ROCm, and the machine on which the environment was read has none")


def other_rocm_root(case: Case) -> tuple[list[Need], str]:
    roots = [each.root for each in rocm_toolkits(case) if each.root]
    require_rocm_seen(case, roots)
    note = case.environment.compiler.lld.note
    if others := [root for root in roots if not note.startswith(f"{root}/")]:
        return [Need("set", "ROCM_PATH", others[0])], ""
    return [], whole_rocm(case)


def whole_rocm(case: Case) -> str:
    """Advice where no ROCm here has all that the plugin needs. The package index has none to install."""
    backend = case.backend
    assert backend is not None
    own = [each for each in rocm_toolkits(case) if numbers(each.version or "")[:1] == (backend.major,)]
    if not own:
        release = rocm_wanted(case.matrix, backend.flavour, backend.version)
        # Never over another ROCm, which ROCM_PATH may name.
        root = (
            f"/opt/rocm-{release}" if rocm_toolkits(case) else case.variables.get("ROCM_PATH") or "/opt/rocm"
        )
        task = f"install ROCm {release} in {root}"
        then = f"\nThen put {root}/lib on LD_LIBRARY_PATH, and set ROCM_PATH to {root}."
    elif own[0].via == "site-packages":
        return comment(f"Install ROCm {own[0].version}'s wheels again, with its libraries, from AMD's index.")
    else:
        task, then = f"complete ROCm {own[0].version} in {own[0].root}", ""
    return comment(
        f"Load a module with a whole ROCm {backend.major}, if there is one.\n"
        f"For the admin: {task}. AMD's package `rocm` has all of it.{then}"
    )
