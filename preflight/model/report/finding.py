"""One thing that is wrong, or worth knowing."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal

from preflight.model.causes import CAUSES, MERGED_RULES
from preflight.model.record import Record

Severity = Literal["error", "warning", "info"]
Owner = Literal["node", "job"]
Confidence = Literal["certain", "likely", "possible"]
NeedKind = Literal[
    "install",  # the subject is a requirement
    "reinstall",  # likewise
    "uninstall",  # a package
    "working-install",  # whichever install works on the node; the value has sonames that it must do without
    "set",  # a variable, to the value
    "unset",  # a variable
    "drop-entry",  # a search path variable; the value is the entry to take out
    "add-flag",  # a flag for XLA_FLAGS
    "temp-dir",  # the variable that names it
    "raise-limit",  # ulimit's option, such as n
    "container-gpus",  # a vendor
    "container-shm",  # a size, such as 8g
]
PACKAGE_NEEDS: tuple[NeedKind, ...] = ("install", "reinstall", "uninstall", "working-install")
SHELL_NEEDS: tuple[NeedKind, ...] = ("set", "unset", "drop-entry", "add-flag", "temp-dir", "raise-limit")
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
CONFIDENCES: tuple[Confidence, ...] = ("certain", "likely", "possible")
_CAUSE_RANKS = {cause: rank for rank, cause in enumerate(CAUSES)}


class Need(Record):
    """A change that would fix a finding, as data. `remedies` words it for the environment at hand."""

    kind: NeedKind
    subject: str = ""
    value: str = ""


class Finding(Record):
    cause: str
    rule: str
    severity: Severity
    owner: Owner
    summary: str
    confidence: Confidence = "certain"
    gpus: tuple[int, ...] = ()  # by `Gpu.index`
    affects: str | None = None  # which programs, where not all
    seen: str = ""
    needed: str = ""
    fix: str = ""  # shell lines; advice stands in `#` comments, so that the whole can be pasted
    sources: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()
    ignored: bool = False  # by --ignore: shown, and left out of the verdict
    inferred: bool = False  # from a list of packages, where the libraries' files were not read
    libraries: tuple[str, ...] = ()  # where only the programs that use these GPU libraries are affected

    def matches(self, ids: Collection[str]) -> bool:
        """Whether a list of cause and rule ids, such as that of --ignore, names this finding."""
        merged = self.inferred and any(MERGED_RULES.get(name) == self.rule for name in ids)
        return self.cause in ids or self.rule in ids or merged

    def capped(self, severity: Severity) -> Finding:
        lower = max(self.severity, severity, key=SEVERITIES.index)
        return self.replace(severity=lower)


class Unchecked(Record):
    rule: str
    why: str


def root_cause_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    def rank(finding: Finding) -> tuple[int, ...]:
        return (
            finding.ignored,
            SEVERITIES.index(finding.severity),
            CONFIDENCES.index(finding.confidence),
            _CAUSE_RANKS.get(finding.cause, len(_CAUSE_RANKS)),
        )

    return tuple(sorted(findings, key=rank))
