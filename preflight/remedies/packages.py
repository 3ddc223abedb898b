"""The part of a plan that changes packages: what changes, where, and in which tool's words."""

from __future__ import annotations

from preflight.analysis.case import Case
from preflight.model.record import Record
from preflight.model.report.finding import Need
from preflight.model.snapshot.manager import Manager, Refusal
from preflight.remedies import installers
from preflight.remedies.change import Change, change_for
from preflight.remedies.dependents import constraints_of_dependents
from preflight.remedies.listings import ListingEdit
from preflight.remedies.projects import ProjectEdit
from preflight.remedies.request import Request
from preflight.remedies.resolver import is_jax
from preflight.remedies.states import LOST, is_in_user_site
from preflight.text import comment

_REFUSALS: dict[Refusal, str] = {
    "shared": "belongs to another user",
    "read-only": "is read-only",
    "system": "belongs to the operating system",
    "own": "is preflight's own",
}


class Install(Record):
    change: Change | None = None  # None: `lines` only say why there is none
    lines: tuple[str, ...] = ()
    anew: bool = False  # into a new environment
    python: str | None = None  # that of the new environment, where it is another
    later: tuple[str, ...] = ()  # commands that have to wait for what `lines` ask of the admin

    @property
    def exports(self) -> list[Need]:
        return [Need("set", *pair) for pair in self.change.variables.items()] if self.change else []


def install_for(request: Request, case: Case) -> Install | None:
    """None where nothing works. A job that only has warnings is never moved out of its environment."""
    refusal = refusal_of(case)
    if refusal and not request.is_urgent:
        return advice(f"This environment {_REFUSALS[refusal]}, so this plan does not change it.")
    if refusal == "own" and case.environment.package("jax").absent:
        return advice("This environment is preflight's own. Activate the job's, or name it with --python.")
    if not refusal and (change := change_for(case.matrix, request)):
        return _in_place(change, request, case)
    change = change_for(case.matrix, request.anew())
    if change is None:
        return None
    why = _REFUSALS[refusal] if refusal else f"has packages that no fix suits ({_dependents(case)})"
    if not request.is_urgent:
        return advice(f"This environment {why}. Upgrade them, or give JAX an environment of its own.")
    return Install(change, (*map(comment, change.reasons), *new_environment(change, case, why)), anew=True)


def _in_place(change: Change, request: Request, case: Case) -> Install:
    jax, target = case.environment.package("jax"), request.target
    if jax.value and jax.value.editable and "jax" in installers.names_in(change.install):
        return advice(
            f"JAX is an editable install, which no plan replaces. It needs {' '.join(change.install)}."
        )
    notes = list(change.reasons)
    if not jax.absent and not target.release and change.flavour:
        if change.flavour.startswith("rocm"):  # its plugin has to be pinned
            return advice(
                "The job's JAX is not known. `preflight suggest`, on its node, says what to install."
            )
        notes.append(
            "The job's JAX is not known, so none is pinned. `preflight`, on its node, gives an exact plan.\n"
            "If pip knows no such extra, that JAX is old: add --upgrade, unless the project pins it."
        )
    change = _restored(change, case)
    lines = commands(change, case)
    if lines and all(line.startswith("#") for line in lines):  # the project has to be edited by hand first
        return Install(lines=tuple(lines))
    lines = [*map(comment, notes), *lines]
    if target.conda and target.release:
        lines = _own_conda_build_first(lines, change, request, case)
    return Install(change, tuple(lines))


def refusal_of(case: Case) -> Refusal | None:
    refusal = installers.manager_of(case.environment).refusal
    return None if refusal != "system" and is_in_user_site(case.environment) else refusal


def new_environment(
    change: Change, case: Case, why: str | None = None, python: str | None = None
) -> list[str]:
    manager = installers.manager_of(case.environment)
    why = why or _REFUSALS[manager.refusal or "own"]
    return [
        comment(f"This environment {why}, so JAX gets a new one."),
        comment("Install the job's other packages there too, and activate it in the job script."),
        *installers.in_new_environment(change, case.environment, has_uv=manager.tool == "uv", version=python),
    ]


def commands(change: Change, case: Case, manager: Manager | None = None) -> list[str]:
    manager = manager or installers.manager_of(case.environment)
    if not change.needs:
        return []
    python = case.environment.python.value
    path = python.path if python else None
    if manager.project:
        return ProjectEdit(change, case, manager).commands()
    if change.conda:
        lines = installers.with_conda(change, case, manager)
    elif is_in_user_site(case.environment):
        lines = installers.with_pip(change, path, ["--user"])
    elif manager.tool == "uv":
        lines = installers.with_uv(change, path or (python.prefix if python else None))
    else:
        lines = installers.with_pip(change, path)
    notes = [] if python and (python.path or python.prefix) else ["Run this in the job's environment."]
    edit = ListingEdit(change, case, manager).commands() if manager.listed_in else []
    return [*map(comment, notes), *lines, *edit]


def _own_conda_build_first(lines: list[str], change: Change, request: Request, case: Case) -> list[str]:
    """The table may lack builds that the user's channel has, so that channel decides whether JAX has to move."""
    target = request.target
    hoped = change_for(case.matrix, request.replace(target=target.replace(unlisted=True)))
    if not (hoped and hoped.conda and hoped.install) or hoped.install == change.install:
        return lines
    first, second = (
        [line for line in each if not line.startswith("#")] for each in (commands(hoped, case), lines)
    )
    note = f"This first asks conda-forge for JAX {target.release}. Only if it has no such build:"
    either = " || ".join(f"{{ {' && '.join(each)}; }}" for each in (first, second))
    return [comment(note), *(line for line in lines if line.startswith("#")), either]


def _restored(change: Change, case: Case) -> Change:
    """With the libraries that came from a path which the plan drops."""
    lost = [p for p in case.environment.packages.values() if p.source == LOST]
    pins = (f"{p.name}=={p.version}" for p in lost if p.name not in installers.names_in(change.install))
    return change.replace(install=(*change.install, *pins))


def advice(text: str) -> Install:
    return Install(lines=(comment(text),))


def _dependents(case: Case) -> str:
    limits = constraints_of_dependents(case.environment.packages, None, None, case.matrix)
    pinning = (
        limit.by
        for limit in limits
        if limit.requirement.specifier
        and (is_jax(name := limit.requirement.name) or name.startswith("nvidia-"))
    )
    return ", ".join(dict.fromkeys(pinning)) or "by their requirements"
