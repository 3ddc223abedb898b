"""One change of packages that meets the needs of all findings together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from preflight.matrix import Matrix
from preflight.matrix.releases import Release, Wheel
from preflight.model.record import Record
from preflight.model.report.finding import Need
from preflight.model.snapshot.environment import JAX_LIBRARIES, Package
from preflight.remedies.candidates import Candidate
from preflight.remedies.nearest import names_jax, nearest
from preflight.remedies.request import Request
from preflight.remedies.resolver import Constraint, Unresolvable, is_final, is_jax
from preflight.remedies.search import Search, Target, Trial
from preflight.versions import numbers, release_of
from preflight.versions.requirements import Requirement, parse_requirement


class Change(Record):
    install: tuple[str, ...] = ()  # requirements
    uninstall: tuple[str, ...] = ()  # names
    reinstall: tuple[str, ...] = ()  # pins of packages whose files are damaged, or go with an uninstall
    variables: Mapping[str, str] = {}  # that the job has to set
    packages: Mapping[str, Package] = {}  # what `install` resolves to
    flavour: str | None = None  # the plugin, where `install` chooses one
    conda: bool = False  # as conda-forge's builds
    reasons: tuple[str, ...] = ()
    moves_jax: bool = False  # to another release than the project's
    is_doubtful: bool = False  # it does, and a rule would still ask for another

    @property
    def needs(self) -> list[Need]:
        return [
            *(Need("uninstall", name) for name in self.uninstall),
            *(Need("reinstall", pin) for pin in self.reinstall),
            *(Need("install", line) for line in self.install),
        ]


@lru_cache(maxsize=256)
def change_for(matrix: Matrix, request: Request) -> Change | None:
    """None where nothing works."""
    target = request.target
    search = Search(matrix, target)
    pins = {each.name: Constraint(each, "") for each in request.pins}
    if not request.against_jax and not _is_published(search):
        return _beside_jax(search, pins, request)
    if ahead := _ahead_of_matrix(search, request):
        return ahead
    trial, rejected = nearest(
        matrix, target, pins, may_move=request.may_move, must_change=request.must_change
    )
    if trial is None and target.conda and request.against_jax:
        return change_for(matrix, request.replace(target=target.replace(conda=False)))
    if trial is None:
        return _beside_jax(search, {}, request) if request.reinstall else None
    change = change_to(search, trial)
    if target.release and trial.candidate.jax != target.release:
        change = change.replace(
            reasons=(_why_moved(request, trial, rejected), *change.reasons),
            moves_jax=True,
            is_doubtful=any(names_jax(fault.finding) for fault in trial.faults),
        )
    own = {name: package for name, package in trial.packages.items() if is_jax(name)}
    stays = (trial.candidate.jax, trial.candidate.flavour) == (target.release, target.flavour)
    is_same = all(getattr(search.installed.get(name), "version", "") == own[name].version for name in own)
    # Where JAX's own packages are right, a finding that names them asks for the wheels of their extra.
    wants_extra = request.against_jax and any(
        name.startswith("nvidia-") and name not in search.installed for name in trial.packages
    )
    if stays and (is_same or target.conda) and not (change.uninstall or wants_extra):
        wanted = {*pins, *search.installed, *JAX_LIBRARIES}
        beside = _beside_jax(search, {n: pin for n, pin in trial.pins.items() if n in wanted}, request)
        return beside and beside.replace(variables=change.variables)
    if stays and request.without_wheels and not target.conda:
        others = {name: pin for name, pin in trial.pins.items() if not name.startswith("nvidia-")}
        lines = (
            *(f"{n}=={p.version}" for n, p in own.items()),
            *(str(p.requirement) for p in others.values()),
        )
        change = change.replace(install=lines, packages={n: trial.packages[n] for n in (*own, *others)})
    return _with_reinstalls(change, search, request)


def _why_moved(request: Request, trial: Trial, rejected: Sequence[Trial]) -> str:
    target = request.target
    own = [each for each in rejected if each.candidate.jax == target.release]
    own.sort(key=lambda each: (each.candidate.flavour != target.flavour, each.candidate.major))
    unpublished = f"no build of {target.release} for these GPUs is on the package index"
    why = own[0].objection if own else request.against_jax if target.jax else unpublished
    return f"JAX moves from {target.release} to {trial.candidate.jax}, the nearest release that works: {why}"


def _is_published(search: Search) -> bool:
    """The installed JAX is a release with a plugin from the index, or conda-forge's build of one."""
    target = search.target
    own = (each for release in search.releases() for each in release if each.jax == target.release)
    versions = [package.version for name, package in search.installed.items() if is_jax(name)]
    has_plugin = target.conda or not target.flavour or f"jax-{target.flavour}-plugin" in search.installed
    return any(each.flavour == target.flavour for each in own) and has_plugin and all(map(is_final, versions))


def _beside_jax(search: Search, pins: Mapping[str, Constraint], request: Request) -> Change | None:
    """JAX's own packages stay. Its extra would bring every wheel to an install that uses a toolkit."""
    installed, target = search.installed, search.target
    unmet = [
        pin
        for name, pin in pins.items()
        if name not in installed or not pin.requirement.allows(installed[name].version)
    ]
    try:
        packages = search.resolver.resolve(unmet)
    except Unresolvable:
        return None
    install = [str(pin.requirement) for pin in unmet]
    # Or the installer would move JAX to suit a library, and would not check JAX's needs against NumPy.
    jax = installed["jax"].version if "jax" in installed else ""
    if jax and is_final(jax) and not all(line.startswith("nvidia-") for line in install):
        install.insert(0, f"jax=={jax}")
    reasons = tuple(f"{pin.requirement}: {pin.by}" for pin in unmet if pin.by)
    change = Change(tuple(install), packages=packages, conda=target.conda, reasons=reasons)
    return _with_reinstalls(change, search, request)


def _with_reinstalls(change: Change, search: Search, request: Request) -> Change:
    """A package that is replaced or removed anyway needs none."""
    again = []
    for pin in map(parse_requirement, request.reinstall):
        after = change.packages.get(pin.name)
        if pin.name not in change.uninstall and (not after or pin.allows(after.version)):
            again.append(str(pin))
    return change.replace(reinstall=tuple(dict.fromkeys((*change.reinstall, *again))))


def _ahead_of_matrix(search: Search, request: Request) -> Change | None:
    """A release that is newer than the matrix is no fault: it gets the CUDA plugin that suits the newest known."""
    target, newest = search.target, search.matrix.rows(Release)[-1].version
    own = search.installed["jax"].version if "jax" in search.installed else ""
    if target.jax or not (is_final(own) and numbers(own) > numbers(newest)):
        return None
    installed = tuple(each for each in target.installed if each[0] not in JAX_LIBRARIES)
    # The newest release may still lack its plugins.
    plugins = (row.version for row in search.matrix.rows(Wheel) if row.name.startswith("jax-cuda"))
    known = release_of(max(plugins, key=numbers))
    trial, _ = nearest(search.matrix, target.replace(release=known, installed=installed), may_move=False)
    flavour = trial.candidate.flavour if trial else None
    if not trial or (flavour or "").startswith("rocm") or (request.must_change and flavour == target.flavour):
        return None
    candidate = Candidate(own, flavour, (str(Requirement("jax", (flavour,) if flavour else (), f"=={own}")),))
    moved = {name: Package(name, own) for name in trial.packages if is_jax(name)}
    return change_to(search, trial.replace(candidate=candidate, packages={**trial.packages, **moved}))


def change_to(search: Search, trial: Trial) -> Change:
    target, candidate = search.target, trial.candidate
    uninstall, reinstall = ([], []) if target.conda else search.removals(trial)
    jaxlib = search.installed.get("jaxlib")
    if jaxlib and "+" in jaxlib.version and release_of(jaxlib.version) == trial.packages["jaxlib"].version:
        reinstall.append(f"jaxlib=={release_of(jaxlib.version)}")  # its local label satisfies any pin
    reasons = [f"{pin.requirement}: {pin.by}" for pin in trial.pins.values() if pin.by]
    return Change(
        requirements_of(trial, target),
        tuple(uninstall),
        tuple(reinstall),
        candidate.variables,
        trial.packages,
        candidate.flavour,
        target.conda,
        tuple(reasons),
    )


def requirements_of(trial: Trial, target: Target) -> tuple[str, ...]:
    """An exact release may not exist for a Python that is not known, so the installer then gets bounds.

    A known release limits the Python, and with an open bound it would move to the newest, which was not judged.
    """
    is_coupled = len(trial.candidate.requirements) > 1  # its parts match only as pinned
    if target.python or target.release or is_coupled:
        return trial.requirements
    first, *pins = map(parse_requirement, trial.requirements)
    return (
        str(first.replace(specifier=target.jax)),
        *(str(pin).replace("==", "<=") if pin.name.startswith("nvidia-") else str(pin) for pin in pins),
    )
