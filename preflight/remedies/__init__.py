"""Findings to one plan: a script for this environment's own tool, modules and shell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from preflight.analysis.case import Case
from preflight.model.record import Record
from preflight.model.report import Report, as_advice
from preflight.model.report.finding import PACKAGE_NEEDS, SHELL_NEEDS, Finding
from preflight.model.snapshot.environment import Environment
from preflight.model.snapshot.node import Node
from preflight.model.snapshot.variables import Variables
from preflight.text import comment
from preflight.versions.requirements import parse_requirement

if TYPE_CHECKING:
    from preflight.remedies.plan import Plan

_HIDE_GPUS = ("driver-missing", "driver-mismatch", "gpu-permission")


class Files(Record):
    """Readers of this machine's files, under other variables. They give None where they got no answer."""

    reread: Callable[[Variables], Environment | None]
    foresee: Callable[[Variables, Environment], Environment | None]  # for a ROCm plugin that is yet to come


def changes_packages(report: Report) -> bool:
    needs = (need for fault in (*report.errors, *report.warnings) for need in fault.needs)
    return any(need.kind in PACKAGE_NEEDS or need.subject == "PYTHONPATH" for need in needs)


def with_fixes(
    report: Report,
    case: Case,
    ignore: Sequence[str] = (),
    files: Files | None = None,
    others: Sequence[Node] = (),
) -> Report:
    """With the plan, and with each finding's share of it as its fix, so that no two fixes contradict each other."""
    faults, plan = (*report.errors, *report.warnings), None
    if any(need.kind in (*PACKAGE_NEEDS, *SHELL_NEEDS) for fault in faults for need in fault.needs):
        from preflight.remedies.plan import Planner

        try:
            plan = Planner(faults, case, ignore, files, others).plan()
        except Exception as error:  # a bug in planning must not take the findings with it
            bug = f"the plan: {type(error).__name__}: {error}"
            report = report.replace(internal_errors=(*report.internal_errors, bug))
    remaining = plan.remaining if plan else faults
    advised = (f.replace(fix="\n".join((*_advice(f, case), f.fix))) for f in remaining)
    lines = [*(_commands(plan) if plan else ()), *not_fixed(advised)]
    if files and not case.node.gpus.value and any(error.cause in _HIDE_GPUS for error in report.errors):
        lines.append(
            comment("Then check again: the GPUs could not be read, so this plan may not be right for them.")
        )
    findings = [_with_fix(f, case, plan if f in faults else None) if f.needs else f for f in report.findings]
    return report.replace(
        findings=tuple(findings),
        plan="\n".join(lines),
        remaining=tuple(dict.fromkeys(f.rule for f in remaining)),
    )


def _commands(plan: Plan) -> Iterator[str]:
    if lines := plan.shell.lines():
        yield comment("For this shell. In a job script, put the same just before Python starts.")
        yield from lines
    yield from plan.install.lines
    for line in "\n".join(plan.install.later).splitlines():
        yield as_advice(line) if line.startswith("#") else comment(f"  After that: {line}")


def not_fixed(findings: Iterable[Finding]) -> Iterator[str]:
    """As comments, each with its own advice: only needs are ever run."""
    earlier = ""
    for finding in findings:
        opening = (
            "For the admin" if finding.owner == "node" or finding.fix.startswith("sudo ") else "Not fixed"
        )
        yield comment(f"{opening} ({finding.severity}, {finding.rule}): {finding.summary}")
        if finding.fix != earlier:
            yield from map(as_advice, filter(None, finding.fix.split("\n")))
        earlier = finding.fix


def _advice(finding: Finding, case: Case) -> Iterator[str]:
    for need in finding.needs:
        if need.kind in ("container-gpus", "container-shm"):
            from preflight.remedies.containers import container_advice

            yield container_advice(need, case)


def _with_fix(finding: Finding, case: Case, plan: Plan | None) -> Finding:
    in_shell = [need for need in finding.needs if need.kind in SHELL_NEEDS]
    others = tuple(need for need in finding.needs if need.kind not in PACKAGE_NEEDS)
    needs, on_packages = finding.needs, len(others) < len(finding.needs)
    if plan is None:
        lines = [*_on_its_own(finding, case)]
    elif on_packages and plan.install.change:
        lines, needs = (
            [*plan.shell.lines(in_shell), *plan.install.lines],
            (*others, *plan.install.change.needs),
        )
        lines = lines or plan.shell.lines()
    else:  # a change of the shell may have met a need for packages too
        lines = [
            *plan.shell.lines(None if on_packages else in_shell),
            *(plan.install.lines if on_packages else ()),
        ]
    fix = dict.fromkeys(filter(None, (*lines, *_advice(finding, case), finding.fix)))
    return finding.replace(fix="\n".join(fix), needs=needs)


def _on_its_own(finding: Finding, case: Case) -> Iterator[str]:
    """For information, and for an ignored finding. No install is judged for those, so none is printed."""
    if in_shell := [need for need in finding.needs if need.kind in SHELL_NEEDS]:
        from preflight.remedies.shell_fixes import Shell

        yield from Shell(case.variables).meeting(in_shell).lines()
    for need in finding.needs:
        wanted = parse_requirement(need.subject)
        if need.kind == "working-install" or (need.kind == "install" and wanted.name == "jax"):
            option = f" --jax '{wanted.specifier}'" if wanted.specifier else ""
            yield comment(f"`preflight suggest{option}` says what to install.")
        elif need.kind in PACKAGE_NEEDS:
            yield comment(f"To avoid it, {need.kind} {need.subject}.")
