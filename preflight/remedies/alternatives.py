"""Where nothing works: the smallest change after which something would."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import reduce
from typing import Literal, NamedTuple

from preflight.hostlist import compress
from preflight.matrix import Matrix
from preflight.matrix.drivers import CudaDriver
from preflight.matrix.hardware import Architecture
from preflight.matrix.releases import Build, Wheel
from preflight.model.report.suggestion import Alternative
from preflight.remedies.candidates import NodeKind
from preflight.remedies.search import Search, Target, Trial, best_of
from preflight.versions import matches, numbers

Kind = Literal["driver", "rocm", "glibc", "python", "jax", "environment"]
Apply = Callable[[Target], Target]


class Change(NamedTuple):
    kind: Kind
    words: str
    apply: Apply


class Axis(NamedTuple):
    """Changes of one thing, the smallest first."""

    steps: Sequence[Change]
    ignored: Apply  # leaves that thing unknown; where that does not help, no step will


def alternatives(
    matrix: Matrix, target: Target, names: Mapping[NodeKind, Sequence[str]]
) -> list[Alternative]:
    """Each single change that helps, or else one set of changes from which none can be left out."""
    axes = _axes(matrix, target)
    found = []
    if _works(matrix, target, [axis.ignored for axis in axes]):
        singles = (_lowest(matrix, target, axis, []) for axis in axes)
        found = [Alternative(c.kind, c.words, trial.requirements) for c, trial in filter(None, singles)]
        found = found or _together(matrix, target, axes)
    return found + _without_some_nodes(matrix, target, names)


def helpful_steps(matrix: Matrix, target: Target, kinds: Container[Kind]) -> Iterator[Change]:
    """The steps along each axis that can help alone. What the user can change comes first."""
    for axis in reversed(_axes(matrix, target)):
        if axis.steps[0].kind in kinds and _works(matrix, target, [axis.ignored]):
            yield from axis.steps


def _axes(matrix: Matrix, target: Target) -> list[Axis]:
    """What is hardest to change comes first."""
    own = [Change("environment", "an environment of its own for JAX", _with(installed=()))]
    axes = (
        (_drivers(matrix, target), _on_nodes(driver=None, cuda=None)),
        (_rocms(matrix, target), _on_nodes(rocm=None)),
        (_glibcs(matrix), _on_nodes(glibc=None)),
        (_pythons(matrix, target), _with(python=None)),
        ([Change("jax", f"a JAX outside {target.jax}", _with(jax=""))], _with(jax="")),
        (own if Search(matrix, target).others else [], _with(installed=())),
    )
    useful = (([step for step in steps if step.apply(target) != target], ignored) for steps, ignored in axes)
    return [Axis(steps, ignored) for steps, ignored in useful if steps]


def without_warnings(matrix: Matrix, target: Target) -> list[Alternative]:
    """Where every choice has a warning: the driver or ROCm with which one has none."""
    for change in (*_drivers(matrix, target), *_rocms(matrix, target)):
        trial = _works(matrix, target, [change.apply]) if change.apply(target) != target else None
        if trial and not trial.faults:
            return [Alternative(change.kind, change.words, trial.requirements)]
    return []


def _works(matrix: Matrix, target: Target, changes: Sequence[Apply]) -> Trial | None:
    search = Search(matrix, reduce(lambda changed, change: change(changed), changes, target))
    return best_of((search.trial(each) for release in search.releases() for each in release), limit=3)[0]


def _lowest(
    matrix: Matrix, target: Target, axis: Axis, others: Sequence[Apply]
) -> tuple[Change, Trial] | None:
    for step in axis.steps if _works(matrix, target, [*others, axis.ignored]) else ():
        if trial := _works(matrix, target, [*others, step.apply]):
            return step, trial
    return None


def _together(matrix: Matrix, target: Target, axes: Sequence[Axis]) -> list[Alternative]:
    """Settles one axis after another, with those that follow still ignored."""
    chosen: list[tuple[Change, Trial]] = []
    for at, axis in enumerate(axes):
        others = [*(change.apply for change, _ in chosen), *(later.ignored for later in axes[at + 1 :])]
        if not _works(matrix, target, others):
            if (lowest := _lowest(matrix, target, axis, others)) is None:
                return []
            chosen.append(lowest)
    trial = _works(matrix, target, [change.apply for change, _ in chosen])
    words = " and ".join(change.words for change, _ in chosen)
    return [Alternative("several", words, trial.requirements)] if trial else []


def _with(**fields: object) -> Apply:
    return lambda target: target.replace(**fields)


def _on_nodes(**fields: object) -> Apply:
    return lambda old: old.replace(kinds=tuple(dict.fromkeys(kind.replace(**fields) for kind in old.kinds)))


def _raised(field: str, floor: str, **others: object) -> Apply:
    """Brings the nodes that are below `floor` up to it."""

    def lift(kind: NodeKind) -> NodeKind:
        value = getattr(kind, field)
        return kind.replace(**{field: floor}, **others) if value and matches(value, f"<{floor}") else kind

    return lambda target: target.replace(kinds=tuple(dict.fromkeys(map(lift, target.kinds))))


def _drivers(matrix: Matrix, target: Target) -> Iterator[Change]:
    """The first driver of each CUDA major and of each GPU, and the newest driver."""
    archs = [matrix.first(Architecture, arch=kind.arch) for kind in target.kinds if kind.arch]
    firsts = {arch.first_cuda for arch in archs if arch}
    rows = sorted(matrix.rows(CudaDriver), key=lambda row: numbers(row.cuda))
    for row in [row for row in rows if row.cuda.endswith(".0") or row.cuda in firsts or row is rows[-1]]:
        driver = (row.cuda.endswith(".0") and row.minimum_driver) or row.driver
        upgrade = _raised("cuda", row.cuda, driver=driver, described=True)  # it may not know the GPU yet
        yield Change("driver", f"NVIDIA driver {driver} or newer", upgrade)


def _rocms(matrix: Matrix, target: Target) -> Iterator[Change]:
    if any(kind.rocm for kind in target.kinds):
        stated = [row.rocm for row in matrix.where(Build, part="rocm_pjrt")]
        stated += [row.built_with.get("rocm") for row in matrix.rows(Wheel)]
        for release in sorted({".".join(rocm.split(".")[:2]) for rocm in stated if rocm}, key=numbers):
            yield Change("rocm", f"ROCm {release}", _raised("rocm", release))


def _glibcs(matrix: Matrix) -> Iterator[Change]:
    for glibc in sorted({row.glibc for row in matrix.rows(Wheel) if row.glibc}, key=numbers):
        yield Change("glibc", f"glibc {glibc} or newer, as a container can give", _raised("glibc", glibc))


def _pythons(matrix: Matrix, target: Target) -> Iterator[Change]:
    """The nearest first."""
    tags = {tag for row in matrix.where(Wheel, name="jaxlib") for tag in row.python_tags if tag[2:].isdigit()}
    present = (*numbers(target.python or ""), 0, 0)[1]
    minors = {int(tag[3:]) for tag in tags} - {present} if target.python else ()
    for minor in sorted(minors, key=lambda minor: (abs(minor - present), -minor)):
        yield Change("python", f"Python 3.{minor}", _with(python=f"3.{minor}"))


def _without_some_nodes(
    matrix: Matrix, target: Target, names: Mapping[NodeKind, Sequence[str]]
) -> list[Alternative]:
    """Splits the nodes into groups that one install each can serve, the commonest kinds first."""
    groups: list[tuple[tuple[NodeKind, ...], Trial]] = []
    for kind in sorted(target.kinds, key=lambda kind: -len(names[kind])) if len(target.kinds) > 1 else ():
        alone = _works(matrix, target.replace(kinds=(kind,)), [])
        for at, (kinds, _) in enumerate(groups if alone else ()):
            if joint := _works(matrix, target.replace(kinds=(*kinds, kind)), []):
                groups[at] = ((*kinds, kind), joint)
                break
        else:
            groups += [((kind,), alone)] if alone else []
    hosts = [(compress(name for kind in kinds for name in names[kind]), trial) for kinds, trial in groups]
    return [Alternative("nodes", f"only {own}", trial.requirements) for own, trial in hosts]
