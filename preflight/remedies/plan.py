"""One plan for all errors and warnings. After each step, the rules judge the state that it would leave."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.analysis.case import Case
from preflight.analysis.plugins import jax_requirement
from preflight.analysis.rocm import rocm_version
from preflight.model.record import Record
from preflight.model.report.finding import PACKAGE_NEEDS, SHELL_NEEDS, Finding, Need
from preflight.model.snapshot import Snapshot
from preflight.model.snapshot.environment import Environment
from preflight.model.snapshot.node import Node
from preflight.remedies import Files
from preflight.remedies.packages import Install, advice
from preflight.remedies.request import kinds_for, request_of, target_for
from preflight.remedies.resolver import is_final, is_jax
from preflight.remedies.shell_fixes import Shell
from preflight.remedies.states import (
    after_change,
    after_shell,
    lost_packages,
    mixing_paths,
    rival_compiler,
    shadowing_paths,
)
from preflight.remedies.way_out import install_or_way_out
from preflight.rules import all_rules, judge
from preflight.text import comment
from preflight.versions import release_of
from preflight.versions.requirements import parse_requirement

_MOST_ROUNDS = 8
_MOST_NAMED = 8


class Plan(Record):
    shell: Shell
    install: Install
    remaining: tuple[Finding, ...]


class Planner:
    def __init__(
        self,
        faults: Sequence[Finding],
        case: Case,
        ignore: Sequence[str],
        files: Files | None,
        others: Sequence[Node] = (),
    ) -> None:
        """`others` are further nodes on which the same environment has to work."""
        self.faults, self.case, self.ignore, self.files, self.others = faults, case, ignore, files, others
        static = {rule.id for rule in all_rules(node_only=case.node_only)}
        # From a log or the canary: no rule can say whether they are gone.
        self.observed = [fault for fault in faults if fault.rule not in static]
        # What the rules find and the report leaves out, as one that real JAX has disproved, is not planned for.
        self.left_out = {finding.rule for finding in judge(case).findings if finding.severity != "info"}
        self.left_out -= {fault.rule for fault in faults}

    def plan(self) -> Plan:
        """The shell first, since a variable is cheaper than an install and may hide the true state."""
        python = self.case.environment.python.value
        shell = Shell(self.case.variables, (python and python.path) or "")
        state, faults = self.case, list(self.faults)
        install, remaining = Install(), faults
        caused: list[Finding] = []  # by the install itself
        with_jax = shell, faults  # the last state that still has the job's JAX
        for _ in range(_MOST_ROUNDS):
            if not self._has_lost_jax(state):
                with_jax = shell, faults
            asking = list(filter(_asks_for_packages, (*faults, *caused)))
            needs = _shell_needs(faults, shell)
            shadowing = [] if needs else self._shadowing(asking, state, shell)
            if shadowing and (lost := self._lost_for_a_warning(asking, shell.meeting(shadowing))):
                why = f"Only a path outside this environment has {lost[0]}, so this plan changes no package."
                return Plan(shell, advice(why), tuple(faults))
            needs = needs or shadowing
            if not needs:
                install, remaining = self._installed(asking, faults, state)
                mixing = mixing_paths(install.change, (self.case.snapshot, state.snapshot))
                wanted = (
                    *install.exports,
                    *mixing,
                    *rival_compiler(install.change, state),
                    *_shell_needs(remaining, shell),
                )
                needs = [need for need in wanted if need not in shell.met]
            if needs:
                shell = shell.meeting(needs)
                state = self._case(after_shell(self.case.snapshot, shell, self.files))
                install = Install()
                remaining = faults = [*self._judged(state), *self.observed]
            elif new := [f for f in remaining if _asks_for_packages(f) and f not in asking]:
                caused += new
            else:
                break
        if self._has_lost_jax(state) and not install.change:  # nothing would take its place
            waiting = [line for line in shell.lines() if line not in with_jax[0].lines()]
            install = install.replace(later=(*waiting, *install.later)) if install.later else install
            shell, remaining = with_jax
        return Plan(shell, install, tuple(f for f in remaining if not self._is_met(f, install)))

    def _has_lost_jax(self, state: Case) -> bool:
        return "jax" in lost_packages(self.case.environment, state.environment)

    def _shadowing(self, asking: Sequence[Finding], state: Case, shell: Shell) -> list[Need]:
        names = [
            parse_requirement(need.subject).name
            for f in asking
            for need in f.needs
            if need.kind in PACKAGE_NEEDS
        ]
        return [need for need in shadowing_paths(names, state.snapshot) if asking and need not in shell.met]

    def _lost_for_a_warning(self, asking: Sequence[Finding], shell: Shell) -> list[str]:
        """A job that may run keeps the module that gives it JAX, unless that JAX is faulty and all that it loses."""
        is_faulty = any(f.confidence == "certain" and f.rule != "dependents.incompatible" for f in asking)
        has_error = any(finding.severity == "error" for finding in (*self.faults, *asking))
        environment = self.case.environment
        is_published = all(
            is_final(each.version) for each in environment.packages.values() if is_jax(each.name)
        )
        if has_error or (is_faulty and is_published and environment.beside_jax == ()):
            return []
        return lost_packages(
            self.case.environment, after_shell(self.case.snapshot, shell, self.files).environment
        )

    def _restoring(self, state: Case) -> list[Finding]:
        """Asks for what went with a dropped path. Without a GPU, or from a snapshot, no rule would."""
        if not (lost := lost_packages(self.case.environment, state.environment)):
            return []
        backend = self.case.backend if "jax" in lost else state.backend
        needs = (Need("install", jax_requirement(backend, "")),)
        return [
            Finding(
                "plugin-missing",
                "packages.no-jax",
                "error",
                "job",
                f"{lost[0]} would be gone",
                needs=needs,
            )
        ]

    def _installed(
        self, asking: Sequence[Finding], faults: list[Finding], state: Case
    ) -> tuple[Install, list[Finding]]:
        restoring = self._restoring(state)
        asking = [*(f for f in asking if not (restoring and f.rule == restoring[0].rule)), *restoring]
        if not asking:
            return Install(), faults
        kinds = dict.fromkeys(kind for each in self._on_each_node(state) for kind in kinds_for(each, asking))
        target = target_for(state, list(kinds), self.ignore)
        # The project's JAX may have come from a path that the plan drops.
        release = target.release or release_of(self.case.environment.version_of("jax") or "") or None
        flavour = target.flavour or (self.case.backend.flavour if restoring and self.case.backend else None)
        request = request_of(asking, state, target.replace(release=release, flavour=flavour))
        install = install_or_way_out(request, state)
        if not (install.change and install.change.needs):
            return install, faults
        after = self._case(
            after_change(state, install.change, self.files, anew=install.anew, python=install.python)
        )
        if restoring and not install.anew:
            install = install.replace(lines=(comment(_dropped(self.case.environment)), *install.lines))
        # A list of packages cannot show what only files showed, such as a missing system library.
        unseen = {f.rule: f for f in faults if f.cause == "library-missing" and not (f.needs or f.inferred)}
        if (
            after.backend
            and state.backend
            and after.backend.version != state.backend.version
            and rocm_version(state)
        ):
            unseen = {}  # another ROCm plugin needs other libraries
        judged = [finding for finding in self._judged(after) if finding.rule not in unseen]
        if all(f.severity != "error" for f in asking) and {f.rule for f in asking} <= {
            f.rule for f in judged
        }:
            return Install(), faults  # it would gain nothing
        return install, [*unseen.values(), *judged, *(f for f in self.observed if f.rule not in unseen)]

    def _is_met(self, finding: Finding, install: Install) -> bool:
        """For an observed fault, which stays in every state."""
        kinds = (*SHELL_NEEDS, *(PACKAGE_NEEDS if install.change and install.change.needs else ()))
        return finding in self.observed and any(need.kind in kinds for need in finding.needs)

    def _case(self, snapshot: Snapshot) -> Case:
        case = self.case
        return Case(snapshot, case.matrix, require_gpu=case.require_gpu, node_only=case.node_only)

    def _on_each_node(self, state: Case) -> list[Case]:
        return [state, *(self._case(state.snapshot.replace(node=node)) for node in self.others)]

    def _judged(self, state: Case) -> list[Finding]:
        reports = [judge(each).ignoring(self.ignore) for each in self._on_each_node(state)]
        faults = (finding for report in reports for finding in (*report.errors, *report.warnings))
        return list(dict.fromkeys(fault for fault in faults if fault.rule not in self.left_out))


def _dropped(before: Environment) -> str:
    others = before.beside_jax
    note = "The dropped path held JAX or its libraries, so they are installed here."
    again = "Then check again: some faults show only in the files of the new install."
    if others == ():
        return f"{note}\n{again}"
    names = f", such as {', '.join(others[:_MOST_NAMED])}" if others else ""
    return f"{note}\nInstall what else the job took from there{names}.\n{again}"


def _asks_for_packages(finding: Finding) -> bool:
    return any(need.kind in PACKAGE_NEEDS for need in finding.needs)


def _shell_needs(faults: Sequence[Finding], shell: Shell) -> list[Need]:
    return [
        need for fault in faults for need in fault.needs if need.kind in SHELL_NEEDS and need not in shell.met
    ]
