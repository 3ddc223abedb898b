"""A report's plan, with the reading of files that only a plan needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from preflight.analysis.case import Case
from preflight.engine.context import Context
from preflight.engine.ids import checked_ids
from preflight.engine.sources import moved_to
from preflight.isolation import Child, wait
from preflight.model.report import Report
from preflight.model.report.finding import root_cause_first
from preflight.model.snapshot import Snapshot
from preflight.model.snapshot.environment import Environment
from preflight.model.snapshot.variables import Variables
from preflight.probes.job import Job
from preflight.remedies import Files, changes_packages, with_fixes
from preflight.rules import judge

if TYPE_CHECKING:
    from preflight.remedies.candidates import NodeKind


def with_plan(report: Report, case: Case, context: Context, *, here: bool) -> Report:
    """With `here` the environment is this machine's, so the plan can read it again under other variables."""
    ignore, snapshot = tuple(checked_ids(context.settings.ignore)), case.snapshot
    report, python = report.ignoring(ignore), snapshot.environment.python.value

    def environ_with(variables: Variables) -> dict[str, str]:
        others = {name: value for name, value in os.environ.items() if name not in snapshot.variables.values}
        return {**others, **variables.values}

    def job_with(variables: Variables) -> Job:
        return Job(environ_with(variables), (python.path or python.prefix) if python else None)

    def reread(variables: Variables) -> Environment | None:
        def read() -> Iterator[Environment]:
            from preflight.probes.environment import probe_environment

            *_, environment = probe_environment(job := job_with(variables), context.matrix)
            yield from _for_a_plan(environment, job.environ)

        return _last_of(read, context)

    def foresee(variables: Variables, environment: Environment) -> Environment | None:
        def read() -> Iterator[Environment]:
            from preflight.probes.coming import with_coming_rocm

            yield with_coming_rocm(environment, job_with(variables), context.matrix)

        return _last_of(read, context)

    if changes_packages(report) and (here or snapshot.environment.project):
        environment = with_owner(snapshot.environment, context, environ_with(snapshot.variables))
        snapshot = snapshot.replace(environment=environment)
        case = Case(snapshot, case.matrix, require_gpu=case.require_gpu, node_only=case.node_only)
    can_reread = here and python and snapshot.environment.search_path
    return with_fixes(report, case, ignore, Files(reread, foresee) if can_reread else None)


def plan_for_all(job: Snapshot, kinds: Iterable[NodeKind], context: Context) -> Report:
    """The job's own faults on these kinds of node, with one plan that serves them all."""
    ignore, matrix = tuple(checked_ids(context.settings.ignore)), context.matrix
    cases = [Case(moved_to(job, kind.node()), matrix) for kind in dict.fromkeys(kinds) if kind.vendor]
    found = dict.fromkeys(f for case in cases for f in judge(case).findings if f.owner == "job")
    report = Report(root_cause_first(found)).ignoring(ignore)
    return with_fixes(report, cases[0], ignore, None, [case.node for case in cases[1:]]) if cases else report


def with_owner(environment: Environment, context: Context, environ: Mapping[str, str]) -> Environment:
    """Adds the tool that owns it, and the packages that depend on JAX's. What gives no answer is left out."""
    return _last_of(lambda: _for_a_plan(environment, environ), context) or environment


def _last_of(read: Callable[[], Iterator[Environment]], context: Context) -> Environment | None:
    child = Child(read, context.deadline)
    wait([child])
    return child.results[-1] if child.results else None


def _for_a_plan(environment: Environment, environ: Mapping[str, str]) -> Iterator[Environment]:
    from preflight.probes.manager import with_manager
    from preflight.probes.packages import with_dependents

    yield (environment := with_manager(environment, environ))
    yield with_dependents(environment)
