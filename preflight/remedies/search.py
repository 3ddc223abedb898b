"""Trying candidate installs on nodes. The rules do all the judging, and their findings supply the pins."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from preflight.analysis.case import Case
from preflight.analysis.plugins import plugin_flavour
from preflight.analysis.rocm import rocm_wanted
from preflight.matrix import Matrix
from preflight.matrix.loading import Pairing
from preflight.matrix.releases import Build, CondaBuild
from preflight.model.fact import known
from preflight.model.record import Record
from preflight.model.report.finding import Finding
from preflight.model.snapshot import Snapshot
from preflight.model.snapshot.environment import JAX_LIBRARIES, Environment, Interpreter, Package
from preflight.model.snapshot.variables import Variables
from preflight.remedies.candidates import Candidate, NodeKind, candidates
from preflight.remedies.dependents import constraints_of_dependents
from preflight.remedies.libraries import library_pins
from preflight.remedies.resolver import (
    Constraint,
    Platform,
    Resolver,
    Unresolvable,
    is_jax,
    published,
    wheel_part,
)
from preflight.rules import all_rules, judge
from preflight.versions import numbers
from preflight.versions.requirements import Requirement, parse_requirement

Installed = tuple[tuple[str, str, tuple[str, ...] | None], ...]  # name, version and requirements
_MOST_PINS = 8
_FROM_TABLES = ("site-policy", "known-bug")  # their rules judge packages too, where a row names one


class Target(Record):
    """Where the install has to work, and what it has to live with."""

    kinds: tuple[NodeKind, ...]
    python: str | None = None
    installed: Installed = ()
    jax: str = ""  # a specifier
    ignore: tuple[str, ...] = ()  # causes and rules
    processes: int = 2  # some faults need several
    free_threaded: bool = False
    release: str | None = None  # the project's JAX, installed or locked
    flavour: str | None = None  # its plugin
    lacking: tuple[str, ...] = ()  # sonames that the loader does not find on this node
    conda: bool = False  # only the builds that conda-forge has
    unlisted: bool = False  # conda-forge may have a build of the project's release that the table lacks
    move_libraries: bool = False  # flax and the like may move to suit another release


class Fault(Record):
    finding: Finding
    kinds: tuple[NodeKind, ...]


class Trial(Record):
    candidate: Candidate
    pins: Mapping[str, Constraint] = {}  # by package; `by` is the reason
    packages: Mapping[str, Package] = {}
    faults: tuple[Fault, ...] = ()  # errors first
    unresolvable: str = ""
    rocm_gap: int = 0  # in minor releases, between the node's ROCm and the one that built a plugin in doubt

    @property
    def runs(self) -> bool:
        return not self.unresolvable and all(fault.finding.severity != "error" for fault in self.faults)

    @property
    def requirements(self) -> tuple[str, ...]:
        own = (line for line in self.candidate.requirements if parse_requirement(line).name not in self.pins)
        return (*own, *(str(pin.requirement) for pin in self.pins.values()))

    @property
    def objection(self) -> str:
        return self.unresolvable or self.faults[0].finding.summary


class Search:
    def __init__(self, matrix: Matrix, target: Target) -> None:
        self.matrix, self.target = matrix, target
        self.installed = {
            name: Package(name, version, "the environment", requires=requires)
            for name, version, requires in target.installed
        }
        glibc = min(filter(None, (kind.glibc for kind in target.kinds)), key=numbers, default=None)
        machine = next(filter(None, (kind.machine for kind in target.kinds)), "x86_64")
        self.others = tuple(constraints_of_dependents(self.installed, target.python, machine, matrix))
        self.has_libraries = not self.installed.keys().isdisjoint(JAX_LIBRARIES)
        platform = Platform(target.python, machine, glibc, target.free_threaded)
        self.resolver = Resolver(matrix, platform, self.installed, self.others)
        self._nodes = {kind: kind.node() for kind in target.kinds}
        self._rules = [rule for rule in all_rules() if not rule.node_only or rule.cause in _FROM_TABLES]
        self._bare = Environment(complete=True, python=known(Interpreter(target.python), "the environment"))

    def releases(self) -> list[list[Candidate]]:
        """The candidates that `target.jax` allows."""
        allowed = parse_requirement("jax" + self.target.jax)
        target = self.target
        found = candidates(
            self.matrix, target.kinds, target.flavour, pinned=bool(target.python or target.release)
        )
        return [release for release in found if allowed.allows(release[0].jax)]

    def newest(self) -> tuple[Trial | None, list[Trial]]:
        """The newest that works, and those that were rejected before it."""
        return best_of(self.in_both(each) for release in self.releases() for each in release)

    def in_both(self, candidate: Candidate) -> Trial:
        """With the pins that a new environment needs too, so that the answer can serve as a constraints file."""
        fresh = self._with_pins(Trial(candidate), self.resolver.replace(installed={}))
        return (
            self.trial(candidate, fresh.pins)
            if fresh.runs and (self.installed or self.target.conda)
            else fresh
        )

    def trial(self, candidate: Candidate, pins: Mapping[str, Constraint] = {}) -> Trial:
        """Installed over what is there."""
        target = self.target
        may_move = target.move_libraries or candidate.jax == target.release
        try:
            if target.conda:
                self._require_conda_build(candidate)
            moves = library_pins(self.matrix, self.installed, candidate.jax, target.python, may_move=may_move)
        except Unresolvable as why:
            return Trial(candidate, unresolvable=str(why))
        return self._with_pins(Trial(candidate, {**pins, **moves}), self.resolver)

    def _require_conda_build(self, candidate: Candidate) -> None:
        target, platform = self.target, self.resolver.platform
        kind = candidate.flavour or "cpu"
        row = self.matrix.first(CondaBuild, version=candidate.jax, flavour=kind, machine=platform.machine)
        is_installed = (candidate.jax, candidate.flavour) == (target.release, target.flavour)
        is_hoped_for = (
            target.unlisted
            and candidate.jax == target.release
            and self.matrix.first(CondaBuild, flavour=kind)
        )
        if not (
            is_installed
            or is_hoped_for
            or (row and (not target.python or platform.python_name in row.pythons))
        ):
            raise Unresolvable(f"no {kind} build for Python {platform.python_name} is known on conda-forge")

    def _require_libraries(self, packages: Mapping[str, Package]) -> None:
        for package in packages.values() if self.target.lacking else ():
            for build in self.matrix.where(Build, name=package.name, version=package.version):
                if lacking := [soname for soname in build.needed if soname in self.target.lacking]:
                    raise Unresolvable(
                        f"{package.name} {package.version} needs {lacking[0]}, which is missing"
                    )

    def is_a_change(self, trial: Trial) -> bool:
        """Whether it differs from what is installed, in JAX's own packages, a pin, a removal or a variable."""
        named = [package for name, package in trial.packages.items() if is_jax(name) or name in trial.pins]
        versions = {name: package.version for name, package in self.installed.items()}
        differs = any(versions.get(package.name) != package.version for package in named)
        return differs or not named or bool(trial.candidate.variables or self._leftovers(trial))

    def _with_pins(self, start: Trial, resolver: Resolver) -> Trial:
        """Pins what the findings ask for, one at a time. An error that no pin fixes ends the trial."""
        trial = self._judged(start, resolver)
        unavoidable: list[Finding] = []
        for _ in range(_MOST_PINS):
            finding = next((f.finding for f in trial.faults if f.finding not in unavoidable), None)
            if finding is None or any(_is_fatal(fault.finding) for fault in trial.faults):
                break
            pinned = self._without(finding, trial, resolver)
            if finding.severity == "error" and not (pinned and not pinned.unresolvable):
                return pinned or trial
            if pinned and (pinned.runs or not trial.runs):
                trial = pinned
            else:
                unavoidable.append(finding)
        return self._made_explicit(trial, resolver)

    def _without(self, finding: Finding, trial: Trial, resolver: Resolver) -> Trial | None:
        """If the pin is out of bounds, an older wheel that imports from it may do; if it is met, an older one of it."""
        pins = _pins_for(finding, trial)
        pinned = self._judged(Trial(trial.candidate, {**trial.pins, **pins}), resolver) if pins else None
        if pinned and not pinned.unresolvable:
            return pinned
        asked = [parse_requirement(need.subject).name for need in finding.needs if need.kind == "install"]
        for name in sorted(trial.packages.keys() - pins.keys()):
            if is_jax(name) or not (self.matrix.where(Pairing, name=name) if pins else name in asked):
                continue
            for row in published(self.matrix, name, resolver.platform.machine) or ():
                if numbers(row.version) < numbers(trial.packages[name].version):
                    pin = Constraint(parse_requirement(f"{name}=={row.version}"), _avoids(finding))
                    older = self._judged(Trial(trial.candidate, {**trial.pins, name: pin}), resolver)
                    if older.packages and all(fault.finding.rule != finding.rule for fault in older.faults):
                        return older
        return pinned

    def _resolved(self, trial: Trial, resolver: Resolver) -> dict[str, Package]:
        own = [Constraint(parse_requirement(line), "JAX") for line in trial.candidate.requirements]
        fixing = [
            pin.replace(by=f"avoiding a fault ({pin.by})" if pin.by else "the fix")
            for pin in trial.pins.values()
        ]
        return resolver.resolve([*own, *fixing])

    def _judged(self, trial: Trial, resolver: Resolver) -> Trial:
        try:
            packages = self._resolved(trial, resolver)
            self._require_libraries(packages)
        except Unresolvable as why:
            return trial.replace(unresolvable=str(why))
        leftovers = (
            self._leftovers(trial.replace(packages=packages)) if resolver.installed else self.installed
        )
        wheels = {n: p for n, p in self.installed.items() if n.startswith("nvidia-") and n not in leftovers}
        environment = self._bare.replace(packages={**wheels, **self._staying, **packages})
        variables = Variables(True, {"SLURM_NTASKS": str(self.target.processes), **trial.candidate.variables})
        faults: dict[tuple[str, str], Fault] = {}
        for kind, node in self._nodes.items():
            snapshot = Snapshot(node=node, environment=environment, variables=variables)
            report = judge(Case(snapshot, self.matrix, require_gpu=int(bool(kind.vendor))), self._rules)
            if report.internal_errors:
                raise RuntimeError(report.internal_errors[0])
            for finding in filter(self._counts, report.findings):
                fault = faults.get(key := (finding.rule, finding.summary), Fault(finding, ()))
                faults[key] = fault.replace(kinds=(*fault.kinds, kind))
        ordered = sorted(
            faults.values(), key=lambda f: (not _is_fatal(f.finding), f.finding.severity != "error")
        )
        return trial.replace(
            packages=packages, faults=tuple(ordered), rocm_gap=self._rocm_gap(trial, ordered)
        )

    def _rocm_gap(self, trial: Trial, faults: Iterable[Fault]) -> int:
        nodes = [k.rocm for fault in faults if fault.finding.inferred for k in fault.kinds if k.rocm]
        if not nodes:
            return 0
        built = _in_minors(rocm_wanted(self.matrix, trial.candidate.flavour or "", trial.candidate.jax))
        return max(abs(built - _in_minors(rocm)) for rocm in nodes)

    def _counts(self, finding: Finding) -> bool:
        ignored = finding.matches(self.target.ignore)
        return finding.severity != "info" and finding.owner == "job" and not ignored

    def _made_explicit(self, trial: Trial, resolver: Resolver) -> Trial:
        """An installer considers neither the packages that are there already nor the glibc of another machine."""
        if not trial.runs:
            return trial
        unconstrained = self._resolved(
            trial, resolver.replace(limits=(), platform=resolver.platform.replace(glibc=None))
        )
        pins, platform = dict(trial.pins), resolver.platform
        for name, package in trial.packages.items():
            if name in unconstrained and unconstrained[name].version != package.version:
                limits = [
                    d for d in resolver.limits if d.requirement.name == name and d.requirement.specifier
                ]
                bounds = ",".join(limit.requirement.specifier for limit in limits)
                if published(self.matrix, name, platform.machine) is not None:
                    bounds = f"=={package.version}"
                why = str(limits[0]) if limits else f"Newer wheels need a later glibc than {platform.glibc}"
                pins[name] = Constraint(parse_requirement(name + bounds), why)
        return trial.replace(pins=pins)

    @cached_property
    def _staying(self) -> dict[str, Package]:
        """NVIDIA's wheels that other packages need, with what those need in turn."""
        names = [constraint.requirement.name for constraint in self.others]
        staying: dict[str, Package] = {}
        for name in names:
            if name.startswith("nvidia-") and name in self.installed and name not in staying:
                staying[name] = self.installed[name]
                names += [parse_requirement(line).name for line in staying[name].requires or ()]
        return staying

    def removals(self, trial: Trial) -> tuple[list[str], list[str]]:
        """The packages to uninstall, and the pins to install again since they share files with those."""
        leftovers = self._leftovers(trial)
        parts = {wheel_part(name) for name in leftovers if _names_its_cuda(name)}
        staying = [
            package
            for name, package in self.installed.items()
            if name not in leftovers and _names_its_cuda(name)
        ]
        twins = [trial.packages.get(each.name, each) for each in staying if wheel_part(each.name) in parts]
        return leftovers, [f"{twin.name}=={twin.version}" for twin in twins]

    def _leftovers(self, trial: Trial) -> list[str]:
        """What has to go first: another plugin, and its NVIDIA wheels unless something else needs them."""
        gone = [name for name in self.installed if name not in trial.packages and name not in self._staying]
        plugins = [name for name in gone if plugin_flavour(name)]
        if not plugins or not trial.candidate.flavour:
            return []
        machine = self.resolver.platform.machine
        wheels = [n for n in gone if n.startswith("nvidia-") and published(self.matrix, n, machine)]
        # JAX loads the wheels of either CUDA major, whichever plugin runs.
        return plugins + (wheels if trial.candidate.flavour.startswith("cuda") else [])


def _in_minors(version: str) -> int:
    major, minor, *_ = (*numbers(version), 0, 0)
    return 100 * major + minor


def _names_its_cuda(name: str) -> bool:
    """Such wheels share one directory for all CUDA majors. The others have one for each."""
    return name.rpartition("-cu")[2].isdigit()


def _is_fatal(finding: Finding) -> bool:
    return finding.severity == "error" and all(need.kind != "install" for need in finding.needs)


def _pins_for(finding: Finding, trial: Trial) -> dict[str, Constraint]:
    """Another JAX is another candidate, not a pin."""
    wanted = [parse_requirement(need.subject) for need in finding.needs if need.kind == "install"]
    unmet = [
        each
        for each in wanted
        if not is_jax(each.name)
        and not (each.name in trial.packages and each.allows(trial.packages[each.name].version))
    ]
    return {each.name: _narrowed(trial.pins.get(each.name), each, _avoids(finding)) for each in unmet}


def _avoids(finding: Finding) -> str:
    """The summary is about the version that the pin replaces, and must not read as a fault of the pinned one."""
    return f'avoids "{finding.summary}"'


def _narrowed(earlier: Constraint | None, wanted: Requirement, why: str) -> Constraint:
    """A second fault of one package must not undo the pin for the first."""
    if earlier is None or wanted.specifier.startswith("=="):
        return Constraint(wanted, why)
    bounds = ",".join(filter(None, (earlier.requirement.specifier, wanted.specifier)))
    return Constraint(wanted.replace(specifier=bounds), f"{earlier.by}; {why}")


def best_of(trials: Iterable[Trial], limit: int | None = None) -> tuple[Trial | None, list[Trial]]:
    """The first with the fewest warnings and then the nearest ROCm; and all that came before it.

    `limit` is how many with warnings are looked at in the hope of one without.
    """
    tried: list[Trial] = []
    running: list[int] = []
    for trial in trials:
        running += [len(tried)] if trial.runs else []
        tried.append(trial)
        if (trial.runs and not trial.faults) or len(running) == limit:
            break
    if not running:
        return None, tried
    best = min(running, key=lambda at: (len(tried[at].faults), tried[at].rocm_gap))
    return tried[best], tried[:best]


def without_paths(packages: Iterable[Package]) -> Installed:
    """So that equal environments make equal targets."""
    return tuple((p.name, p.version, p.requires) for p in packages)
