"""What a rule is, and the findings it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal

from preflight.model.record import Record
from preflight.model.report.finding import Confidence, Finding, Need, Owner, Severity
from preflight.model.snapshot.node import Gpu
from preflight.redaction import redact
from preflight.rules.preconditions import Precondition

if TYPE_CHECKING:
    from preflight.analysis.case import Case
    from preflight.analysis.impact import Impact

Check = Callable[["Case"], Iterable[Finding]]
# Where no GPU is expected, a "gpu" rule is silent and a "gpu-stack" rule gives no error.
About = Literal["gpu", "gpu-stack", "any"]
REGISTERED: dict[str, Rule] = {}


class Rule(Record):
    id: str
    cause: str
    owner: Owner
    about: About
    node_only: bool  # needs no environment, so it also runs under --node-only
    description: str
    suppressed_by: tuple[str, ...] = ()  # rules or causes; while one is an error, this one is a later symptom
    check: Check | None = None  # None where JAX itself, or a comparison of nodes, gives the findings
    searches_system: bool = False  # what it misses may lie in the system directories of another node
    by_release: bool = False  # it rests on how the known releases behave, so past those it gives no error

    def attribute(self, finding: Finding) -> Finding:
        owner = "node" if self.owner == "node" else finding.owner
        return finding.replace(rule=self.id, cause=finding.cause or self.cause, owner=owner)


def rule(
    id: str,
    cause: str,
    *,
    owner: Owner = "job",
    about: About = "gpu",
    node_only: bool = False,
    requires: Precondition = (),
    suppressed_by: str = "",
    searches_system: bool = False,
    by_release: bool = False,
) -> Callable[[Check], Check]:
    """Register a check. Its docstring is the user's page: one line on what is wrong, then why it matters."""

    def register(check: Check) -> Check:
        roots = (*requires, *suppressed_by.split())
        REGISTERED[id] = Rule(
            id, cause, owner, about, node_only, check.__doc__ or "", roots, check, searches_system, by_release
        )
        return check

    return register


def without_gpu(finding: Finding, case: Case) -> Finding:
    """A fault of the GPU's software, for a job that expects no GPU."""
    return finding.capped("info" if case.expectation.cpu_chosen else "warning")


def declare(id: str, cause: str, description: str, *, owner: Owner = "job") -> Rule:
    """Register a rule that no single snapshot triggers. Its `attribute` labels a finding as its own."""
    REGISTERED[id] = Rule(id, cause, owner, "any", False, description)
    return REGISTERED[id]


def found(
    severity: Severity,
    summary: str,
    *,
    seen: str,
    needed: str,
    sources: Iterable[str],
    fix: str = "",
    needs: Iterable[Need] = (),
    gpus: Iterable[Gpu] = (),
    affects: str | None = None,
    impact: Impact | None = None,
    confidence: Confidence = "certain",
    owner: Owner = "job",
    cause: str = "",
    inferred: bool = False,
) -> Finding:
    """A finding of the rule that yields it. It is the node's if the rule or `owner` says so."""
    return Finding(
        cause=cause,
        rule="",
        severity=severity,
        owner=owner,
        summary=redact(summary),
        confidence=confidence,
        gpus=tuple(sorted({gpu.index for gpu in gpus})),
        affects=impact.affects if impact else affects,
        libraries=impact.libraries if impact else (),
        seen=redact(seen),
        needed=needed,
        fix=fix,
        sources=tuple(dict.fromkeys(sources)),
        needs=tuple(needs),
        inferred=inferred,
    )
