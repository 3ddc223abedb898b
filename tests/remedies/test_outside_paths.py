"""Plans where packages come from PYTHONPATH, a module or the user's site."""

import pytest

from preflight.model.snapshot.environment import Option, Package
from tests.builders import amd, bare, jax, nvidia, packages, report_on, snapshot
from tests.remedies.planning import DRIVER_535, RTX_5090, commands, on_path, planned


@pytest.mark.parametrize(
    ("location", "variables", "expected"),
    [
        ("/old", {"PYTHONPATH": "/src:/old/"}, "export PYTHONPATH=/src"),
        (
            "/sw/jax/0.8/lib",
            {"PYTHONPATH": "/sw/jax/0.8/lib", "LOADEDMODULES": "jax/0.8"},
            "module unload jax/0.8",
        ),
        ("/home/u/.local/lib/python3.12/site-packages", {}, "export PYTHONNOUSERSITE=1"),
    ],
)
def test_a_package_from_outside_the_environment_is_taken_out_of_the_way(location, variables, expected):
    report = planned(nvidia(), *jax(), Package("jaxlib", "0.8.2", location=location), **variables)
    assert commands(report) == [expected]
    assert expected in report.errors[0].fix


@pytest.mark.parametrize(("node", "jax_again"), [(DRIVER_535, "jax[cuda12]==0.9.2"), (bare(), "jax==0.9.2")])
def test_what_only_a_dropped_path_held_is_installed_again(node, jax_again):
    report = planned(node, *on_path("jax==0.9.2", "jaxlib==0.8.2", "flax==0.12.1"), PYTHONPATH="/sw")
    assert commands(report) == ["unset PYTHONPATH", f"install {jax_again} flax==0.12.1"]
    assert report.remaining == ()


def test_a_warning_does_not_take_away_the_only_jax():
    report = planned(nvidia(), *on_path(*jax("0.6.2")), "dm-haiku==0.0.13", PYTHONPATH="/sw")
    assert (commands(report), report.remaining) == ([], ("dependents.incompatible",))


def test_the_only_jax_stays_where_no_other_would_work():
    node = nvidia(RTX_5090, version="470.82.01", cuda="11.4")
    report = planned(node, *on_path(*jax("0.9.2"), "jaxlib==0.8.2"), PYTHONPATH="/sw")
    assert commands(report) == []
    assert set(report.remaining) >= {error.rule for error in report.errors} != set()


@pytest.mark.parametrize("flavour", ["rocm7", "rocm10"])
def test_jax_from_a_dropped_path_keeps_its_plugin(flavour):
    report = planned(amd(rocm=None), *on_path(*jax("0.12.0", flavour), "jaxlib==0.8.2"), PYTHONPATH="/sw")
    assert f"jax-{flavour}-plugin==0.12.0" in commands(report)[-1]


def test_an_option_that_another_pythons_jax_hid_is_mended_too():
    foreign = [each.replace(python="3.11") for each in on_path(*jax("0.9.2"))]
    environment = packages(*foreign, options={"JAX_ENABLE_X64": Option("bool")})
    report = report_on(snapshot(DRIVER_535, environment, PYTHONPATH="/sw", JAX_ENABLE_X64="enabled"))
    assert commands(report) == ["unset PYTHONPATH", "unset JAX_ENABLE_X64", "install jax[cuda12]==0.9.2"]


@pytest.mark.parametrize(
    ("beside_jax", "expected"),
    [((), ["unset PYTHONPATH", "install jax[cuda12]==0.9.2"]), (("pandas",), []), (None, [])],
)
def test_a_warning_replaces_a_faulty_jax_only_where_its_path_holds_nothing_else(beside_jax, expected):
    damaged = Package("jax-cuda12-plugin", "0.9.2", location="/sw", missing=("jax_cuda12_plugin/_solver.so",))
    environment = packages(*on_path(*jax("0.9.2")), damaged, beside_jax=beside_jax)
    report = report_on(snapshot(DRIVER_535, environment, PYTHONPATH="/sw"))
    assert (report.verdict, commands(report)) == ("warn", expected)


def test_what_else_a_dropped_path_held_is_named():
    environment = packages(*on_path(*jax("0.9.2"), "jaxlib==0.8.2"), beside_jax=("diffrax", "pandas"))
    assert "such as diffrax, pandas." in report_on(snapshot(DRIVER_535, environment, PYTHONPATH="/sw")).plan
