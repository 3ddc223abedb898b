"""Findings about packages get their fix from the same search, with the smallest change first."""

import shlex

import pytest

from preflight.model.snapshot.environment import Package
from tests.builders import a100, amd, jax, nvidia, packages, report_on, severities, snapshot

V100 = a100(name="Tesla V100", arch="sm_70")
DRIVER_535 = nvidia(version="535.104.05", cuda="12.2")
VOLTA_CUDNN = "nvidia-cudnn-cu12==9.10.2.21"
TORCH = [Package("torch", "2.6.0", requires=("nvidia-cudnn-cu12==9.1.0.70",)), "nvidia-cudnn-cu12==9.1.0.70"]


def fix(node, *installed, **options):
    return report_on(snapshot(node, packages(*installed, **options))).findings[0].fix


def installs(text):
    (command,) = [line for line in text.splitlines() if "pip install" in line]
    return shlex.split(command)[4:]


@pytest.mark.parametrize(
    ("node", "installed", "expected"),
    [
        (DRIVER_535, jax("0.9.2", None), ["jax[cuda12]==0.9.2"]),
        (DRIVER_535, jax("0.9.2", "cuda13"), ["jax[cuda12]==0.9.2"]),
        (nvidia(V100), jax("0.9.2", "cuda13"), ["jax[cuda12]==0.9.2", VOLTA_CUDNN]),
        (nvidia(V100), [*jax("0.9.2"), "jaxlib==0.8.0"], ["jax[cuda12]==0.9.2", VOLTA_CUDNN]),
        (DRIVER_535, [*jax("0.5.2", None), "jaxlib==0.5.1"], ["jax[cuda12]==0.5.2"]),
        (DRIVER_535, jax("9.0.0", None), ["jax[cuda12]==9.0.0"]),
        (
            amd(rocm="7.2.1"),
            jax("0.9.1", "rocm7"),
            ["jax==0.9.1", "jax-rocm7-plugin==0.9.1.post6", "jax-rocm7-pjrt==0.9.1.post6"],
        ),
        (amd(rocm="6.4.1"), jax("0.9.2", "rocm7"), ["jax[rocm]==0.5.0", "jax-rocm60-plugin==0.5.0"]),
    ],
)
def test_the_installed_release_stays_where_it_can(node, installed, expected):
    assert installs(fix(node, *installed)) == expected


def test_an_upgrade_of_one_wheel_does_not_trade_one_fault_for_another():
    assert installs(fix(nvidia(V100), *jax(), "nvidia-cudnn-cu12==9.1.0.70")) == [VOLTA_CUDNN]


def test_a_fix_keeps_torch_working_and_else_takes_a_new_environment():
    assert installs(fix(DRIVER_535, *jax("0.9.2", None), *TORCH)) == ["jax[cuda12]==0.5.3"]
    brax = Package("brax", "0.14.0", requires=("jax>=0.7.1",))
    text = fix(DRIVER_535, *jax("0.9.2", None), *TORCH, brax)
    assert "torch 2.6.0, brax 0.14.0" in text
    assert ".venv-jax/bin/python -m pip install 'jax[cuda12]==0.9.2'" in text


def test_no_command_is_given_where_no_release_works():
    text = fix(nvidia(version="440.33.01", cuda="10.2"), *jax())
    assert all(line.startswith("#") for line in text.splitlines())
    assert "until it has NVIDIA driver 525.60.13 or newer" in text


@pytest.mark.parametrize(
    ("rocm", "version", "severity"),
    [
        ("6.4.1", "0.9.2", "error"),
        ("7.0.2", "0.9.2", "warning"),
        ("7.2.1", "0.9.2", None),
        ("7.14.0", "0.9.2", None),
    ],
)
def test_a_listed_plugin_against_the_installed_rocm(rocm, version, severity):
    report = report_on(snapshot(amd(rocm=rocm), packages(*jax(version, "rocm7"))))
    assert severities(report).get("libraries.missing") == severity
