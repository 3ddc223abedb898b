"""Plans where no install works: another Python, or an upgrade by the admin."""

import pytest

from preflight.model.report import Report
from preflight.model.snapshot.manager import Manager
from tests.builders import a100, amd, jax, mi250, nvidia, packages, report_on, snapshot
from tests.remedies.planning import RTX_5090, commands, on_path, planned


def after_that(report):
    lines = [
        line.removeprefix("#   After that: ") for line in report.plan.splitlines() if "After that" in line
    ]
    return commands(Report(plan="\n".join(lines)))


@pytest.mark.parametrize(
    ("node", "installed", "upgrade", "then"),
    [
        (
            nvidia(version="440.33.01", cuda="10.2"),
            jax("0.9.2"),
            "NVIDIA driver 525.60.13",
            "jax[cuda12]==0.9.2",
        ),
        (
            nvidia(RTX_5090, version="470.82.01", cuda="11.4"),
            jax("0.9.2"),
            "NVIDIA driver 570",
            "jax[cuda12]==0.9.2",
        ),
        (
            amd(mi250(arch="gfx950"), rocm="6.3.4"),
            jax("0.5.0", "rocm60"),
            "ROCm 7.1",
            "jax-rocm7-plugin==0.7.1",
        ),
    ],
)
def test_where_nothing_works_the_install_waits_for_the_admins_upgrade(node, installed, upgrade, then):
    report = planned(node, *installed)
    assert f"# For the admin: no release of JAX works on this node until it has {upgrade}" in report.plan
    assert commands(report) == []
    assert after_that(report)[-1].endswith(then)


def test_a_path_is_dropped_only_after_the_admins_upgrade():
    node = amd(mi250(arch="gfx950"), rocm="6.3.4")
    report = planned(node, *on_path(*jax("0.5.0", "rocm60")), PYTHONPATH="/sw")
    assert (commands(report), after_that(report)[0]) == ([], "unset PYTHONPATH")


def test_no_upgrade_is_asked_for_a_gpu_that_no_jax_supports():
    report = planned(nvidia(a100(name="K80", arch="sm_37")), *jax())
    assert (commands(report), "admin" in report.plan, report.remaining) == ([], False, ("arch.dropped",))


@pytest.mark.parametrize(
    ("manager", "first"),
    [
        (Manager("uv"), ["uv venv --allow-existing --python 3.10 .venv-jax"]),
        (Manager("pip"), []),
        (Manager("uv", project="/job"), []),
    ],
)
def test_a_python_that_no_working_jax_has_gives_way_to_the_nearest(manager, first):
    report = report_on(snapshot(nvidia(RTX_5090), packages(*jax("0.4.28"), python="3.9.4", manager=manager)))
    assert "a JAX for this node needs Python 3.10" in report.plan
    assert commands(report)[:1] == first


def test_another_python_is_better_than_a_plugin_for_another_rocm():
    foreign = [each.replace(python="3.12") for each in on_path(*jax("0.12.0", "rocm10"))]
    environment = packages(*foreign, python="3.11.4", manager=Manager("uv"))
    report = report_on(snapshot(amd(mi250(arch="gfx942"), rocm="10.1.0"), environment, PYTHONPATH="/sw"))
    assert "--python 3.12 " in commands(report)[1]
    assert commands(report)[-1].endswith("jax==0.12.0 jax-rocm10-plugin==0.12.0")
