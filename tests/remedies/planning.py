"""What the tests of plans share."""

import shlex

from preflight.analysis.case import Case
from preflight.model.report import Report
from preflight.model.report.finding import Finding
from preflight.model.snapshot import Snapshot
from preflight.model.snapshot.environment import Package
from preflight.remedies import with_fixes
from tests.builders import MATRIX, a100, nvidia, packages, report_on, snapshot

V100 = a100(name="Tesla V100", arch="sm_70")
RTX_5090 = a100(name="RTX 5090", arch="sm_120")
DRIVER_535 = nvidia(version="535.104.05", cuda="12.2")


def commands(report):
    """Without the words that choose pip and its interpreter."""
    lines = [shlex.split(line) for line in report.plan.splitlines() if not line.startswith("#")]
    return [" ".join(words[3:] if words[1:3] == ["-m", "pip"] else words) for words in lines]


def planned(node, *installed, python="3.12.1", **variables):
    return report_on(snapshot(node, packages(*installed, python=python), **variables))


def from_a_log(*needs, subject=None):
    finding = Finding("known-bug", "log.x", "error", "job", "It failed", needs=needs)
    return with_fixes(Report((finding,)), Case(subject or Snapshot(), MATRIX))


def on_path(*pins):
    return [Package(*pin.split("=="), location="/sw") for pin in pins]
