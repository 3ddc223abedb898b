"""What the findings ask of the packages, and where the answer has to work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from preflight.analysis.case import Case
from preflight.analysis.subjects import version_of
from preflight.model.record import Record
from preflight.model.report.finding import Finding
from preflight.model.snapshot.environment import JAX_LIBRARIES, Environment
from preflight.remedies.candidates import NodeKind, kinds_of
from preflight.remedies.nearest import names_jax
from preflight.remedies.resolver import is_jax, overlap
from preflight.remedies.search import Target, without_paths
from preflight.versions import numbers, release_of
from preflight.versions.requirements import Requirement, parse_requirement


class Request(Record):
    target: Target
    pins: tuple[Requirement, ...]  # of packages other than JAX's own
    reinstall: tuple[str, ...]
    against_jax: str  # the summary of a finding that names JAX's own packages
    may_move: bool
    must_change: bool  # what is installed has failed, whatever the matrix says of those versions
    without_wheels: bool  # it runs on a system's CUDA, and nothing speaks against that
    is_urgent: bool  # the job cannot run as it is

    def anew(self) -> Request:
        """For a new environment."""
        against = self.against_jax or "it cannot be fixed in place"
        return Request(
            alone(self.target), self.pins, (), against, self.may_move, False, False, self.is_urgent
        )


def request_of(findings: Sequence[Finding], case: Case, target: Target) -> Request:
    needs = [need for finding in findings for need in finding.needs]
    wanted = [parse_requirement(need.subject) for need in needs if need.kind == "install"]
    on_jax = [each for each in wanted if each.name == "jax"]
    unwanted = {need.subject for need in needs if need.kind == "uninstall"}
    fitting = [each for each in case.backends if each.vendor == case.vendor]
    kept = [each.flavour for each in fitting if unwanted and each.package.name not in unwanted]
    target = target.replace(
        # A rule's `==` only names the release at hand.
        jax=",".join(each.specifier for each in on_jax if each.specifier[:2] not in ("", "==")),
        lacking=tuple(
            name for need in needs if need.kind == "working-install" for name in need.value.split()
        ),
        flavour=next(
            filter(None, (*kept, target.flavour, *(e for each in on_jax for e in each.extras))), None
        ),
    )
    errors = [finding for finding in findings if finding.severity == "error"]
    against = list(filter(names_jax, findings))
    runtime = case.environment.libraries.get("cudart")
    is_local = bool(runtime and runtime.copy and runtime.copy.path and not runtime.copy.package)
    return Request(
        target,
        pins=_merged(each for each in wanted if not is_jax(each.name) and each.name not in JAX_LIBRARIES),
        reinstall=tuple(dict.fromkeys(need.subject for need in needs if need.kind == "reinstall")),
        against_jax=against[0].summary if against else "",
        may_move=bool(errors) or any(finding.confidence != "possible" for finding in against),
        must_change=any(need.kind == "working-install" for finding in errors for need in finding.needs),
        without_wheels=is_local and all(f.cause in ("package-mismatch", "plugin-conflict") for f in against),
        is_urgent=bool(errors) or case.environment.package("jax").absent,
    )


def _merged(wanted: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """One for each package. Of two that exclude each other, the first is the root cause's."""
    merged: dict[str, Requirement] = {}
    for each in wanted:
        earlier = merged.get(each.name, each)
        if overlap([earlier, each]):
            bounds = dict.fromkeys(filter(None, f"{earlier.specifier},{each.specifier}".split(",")))
            merged[each.name] = each.replace(specifier=",".join(bounds))
    return tuple(merged.values())


def kinds_for(case: Case, findings: Sequence[Finding] = ()) -> list[NodeKind]:
    """Where no GPU is expected, a JAX for the CPU stays one, and a plugin stays that of its vendor."""
    needs = [need for finding in findings for need in finding.needs]
    names_gpu = any(
        need.kind == "working-install" or parse_requirement(need.subject).extras for need in needs
    )
    if case.expectation.expected or (names_gpu and case.node.gpus.unknown):
        vendor = case.vendor or "nvidia"
    elif case.backends:
        vendor = (case.backend or case.backends[0]).vendor
    else:
        return kinds_of(case, None, ())
    return kinds_of(case, vendor, case.visibility.gpus or case.node.gpus_of(vendor))


def target_for(case: Case, kinds: Sequence[NodeKind], ignore: Sequence[str] = ()) -> Target:
    environment = case.environment
    own = environment.version_of("jax") or environment.version_of("jaxlib")
    project = environment.manager.name if environment.manager else None  # its requirements are edited too
    return Target(
        tuple(kinds),
        version_of(case, "python"),
        without_paths(package for name, package in environment.packages.items() if name != project),
        ignore=tuple(ignore),
        processes=2 if numbers(version_of(case, "processes") or "") > (1,) else 1,
        free_threaded=any(
            "t/site-packages" in path and "/python3." in path for path in environment.search_path
        ),
        release=release_of(own or "") or None,
        flavour=case.backend.flavour if case.backend else None,
        conda=is_from_conda(environment) and all(kind.vendor != "amd" for kind in kinds),
    )


def is_from_conda(environment: Environment) -> bool:
    installers = {package.installer for name, package in environment.packages.items() if is_jax(name)}
    return installers - {None} == {"conda"}


def alone(target: Target) -> Target:
    """In a new environment, which gets only JAX and the libraries that the matrix follows."""
    installed = tuple(each for each in target.installed if each[0] in JAX_LIBRARIES)
    return target.replace(installed=installed, conda=False, move_libraries=True)
