"""Snapshot to findings. Rules are pure: they read a `Case` and touch nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module

from preflight.analysis.case import Case
from preflight.model.fact import NotKnown
from preflight.model.report import Report
from preflight.model.report.finding import Finding, Unchecked, root_cause_first
from preflight.rules.rule import REGISTERED, Rule, without_gpu

# A node-only check imports only the first of these.
_NODE_MODULES = """
node.driver node.gpu.access node.gpu.health node.gpu.fabric node.gpu.links node.gpu.log node.network
node.gpu.count node.gpu.use node.host node.tmpdir node.shm node.limits
node.probe node.site stack.known node.slurm job.job
"""
_ENVIRONMENT_MODULES = """
stack.packages stack.dependents stack.plugin stack.driver stack.libraries.loading stack.host
stack.libraries.versions
stack.arch stack.ptxas stack.libdevice stack.linker job.flags job.options job.platforms job.memory
job.nccl job.coordinator job.cache job.mps
"""
_DECLARING_MODULES = """
job.live job.script job.fit node.fleet node.slurm_setup
"""


def all_rules(*, node_only: bool = False) -> list[Rule]:
    """Those that judge a snapshot."""
    rules = _registered(_NODE_MODULES if node_only else _NODE_MODULES + _ENVIRONMENT_MODULES)
    return [rule for rule in rules if rule.check and (rule.node_only or not node_only)]


def every_rule() -> list[Rule]:
    """With those whose findings come from running JAX, or from comparing nodes."""
    return _registered(_NODE_MODULES + _ENVIRONMENT_MODULES + _DECLARING_MODULES)


def _registered(modules: str) -> list[Rule]:
    return [REGISTERED[id] for id in _ids(modules)]


@cache  # a fleet asks once for each node
def _ids(modules: str) -> list[str]:
    """In the order of `modules`, whichever was imported first."""
    ranks = {import_module(f"{__name__}.{name}").__name__: rank for rank, name in enumerate(modules.split())}
    declared = sorted((rule for rule in REGISTERED.values() if not rule.check), key=lambda rule: rule.id)
    checks = (rule for rule in REGISTERED.values() if rule.check)
    ordered = sorted(checks, key=lambda rule: ranks.get(rule.check.__module__, len(ranks)))
    return [rule.id for rule in (*ordered, *declared)]


def judge(case: Case, rules: Sequence[Rule] | None = None) -> Report:
    """Findings carry their needs; `remedies` turns those into fixes."""
    findings: list[Finding] = []
    unchecked, bugs = [], []
    for rule in all_rules(node_only=case.node_only) if rules is None else rules:
        try:
            if rule.check and (rule.about != "gpu" or case.expectation.expected):
                for finding in rule.check(case):  # those before an exception count
                    findings.append(_attribute(finding, rule, case))
        except NotKnown as gap:
            unchecked.append(Unchecked(rule.id, str(gap)))
        except Exception as error:  # one rule's bug must not take the others' findings with it
            unchecked.append(Unchecked(rule.id, "a bug in preflight"))
            bugs.append(f"rule {rule.id}: {type(error).__name__}: {error}")
    errors = [finding for finding in findings if finding.severity == "error"]
    return Report(
        findings=root_cause_first(each for each in findings if not _is_symptom(each.rule, errors)),
        unchecked=tuple(each for each in unchecked if not _is_symptom(each.rule, errors)),
        internal_errors=tuple(bugs),
    )


def _is_symptom(rule: str, errors: Sequence[Finding]) -> bool:
    roots = REGISTERED[rule].suppressed_by
    return any(error.rule != rule and (error.rule in roots or error.cause in roots) for error in errors)


def _attribute(finding: Finding, rule: Rule, case: Case) -> Finding:
    finding = rule.attribute(finding)
    if rule.about == "gpu-stack" and not case.expectation.expected:
        return without_gpu(finding, case)
    if rule.searches_system and case.toolkit_unseen and finding.severity == "error" and not finding.inferred:
        seen = f"{finding.seen}. That is on this machine: the other node's own toolkit cannot be seen"
        return finding.replace(severity="warning", confidence="possible", seen=seen)
    if finding.severity == "error" and rule.by_release and case.newer_than_matrix:
        seen = f"{finding.seen}. That stops earlier releases, and this JAX is newer than preflight knows"
        return finding.replace(severity="warning", confidence="possible", seen=seen)
    if finding.gpus and finding.severity == "error" and not case.visibility.certain:
        return finding.replace(severity="warning", confidence="possible")
    return finding
