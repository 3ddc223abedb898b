"""Where no install suits the node and the Python as they are: the one change after which one would."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from preflight.analysis.case import Case
from preflight.remedies import alternatives
from preflight.remedies.change import Change, change_for
from preflight.remedies.installers import manager_of
from preflight.remedies.packages import Install, advice, install_for, new_environment
from preflight.remedies.request import Request
from preflight.remedies.shell_fixes import Shell
from preflight.text import comment

_NOTHING_WORKS = "No release of JAX is known to work here. `preflight suggest` says what would help."


class _Way(NamedTuple):
    step: alternatives.Change
    change: Change


def install_or_way_out(request: Request, case: Case) -> Install:
    """A move of JAX that may not work gives way to another Python on which one surely does."""
    install = install_for(request, case)
    if request.is_urgent and not install:
        install = _with_other_python(request, case) or _after_the_admin(request, case)
    elif request.is_urgent and install and install.change and install.change.is_doubtful:
        other = _with_other_python(request, case)
        install = other if other and other.change else install
    return install or advice(_NOTHING_WORKS)


def _with_other_python(request: Request, case: Case) -> Install | None:
    """Only uv can provide one, and a project's tool would go on using its own environment."""
    way, manager = _smallest(request.anew(), case, ["python"]), manager_of(case.environment)
    if not way or way.change.is_doubtful:
        return None
    change, python = way.change, way.step.apply(request.target).python
    why = f"has Python {request.target.python}, and a JAX for this node needs {way.step.words}"
    if manager.tool != "uv" or manager.project:
        return advice(f"This environment {why}. Create it again with that Python, then check again.")
    lines = (*map(comment, change.reasons), *new_environment(change, case, why, python))
    return Install(change, lines, anew=True, python=python)


def _after_the_admin(request: Request, case: Case) -> Install | None:
    """The install waits, since the environment may serve other nodes as it is."""
    # What has failed on this node may work on the upgraded one.
    request = request.replace(must_change=False, target=request.target.replace(lacking=()))
    if change_for(case.matrix, request.anew()):
        return Install()  # a part is missing, not a release, and its finding says which
    if not (way := _smallest(request.anew(), case, ["driver", "rocm"])):
        return None
    target = way.step.apply(request.target)
    upgraded = Case(case.snapshot.replace(node=target.kinds[0].node()), case.matrix)
    then = install_for(request.replace(target=target), upgraded) or Install()
    if way.step.kind == "rocm" and not then.lines:
        return Install()  # the plugin stays, and its finding names the ROCm that built it
    why = f"For the admin: no release of JAX works on this node until it has {way.step.words}."
    exports = Shell(case.variables).meeting(then.exports).lines()
    return Install(lines=(comment(why),), later=(*exports, *then.lines))


def _smallest(request: Request, case: Case, kinds: Container[alternatives.Kind]) -> _Way | None:
    """The first step that keeps the project's JAX; else the first whose install leaves no doubt; else the first."""
    moving = []
    for step in alternatives.helpful_steps(case.matrix, request.target, kinds):
        if change := change_for(case.matrix, request.replace(target=step.apply(request.target))):
            if not change.moves_jax:
                return _Way(step, change)
            moving.append(_Way(step, change))
    return min(moving, key=lambda way: way.change.is_doubtful, default=None)
