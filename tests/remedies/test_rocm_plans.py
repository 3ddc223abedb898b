"""Plans that depend on the node's ROCm."""

from preflight.model.fact import known
from preflight.model.snapshot.environment import Toolkit
from preflight.model.snapshot.libraries import Copy, Gap, Library
from tests.builders import amd, jax, mi250, packages, report_on, snapshot
from tests.remedies.planning import commands, planned


def lacking_in_rocm(soname, release, flavour, rocm, **variables):
    xla = Library(
        "xla_rocm_plugin.so", Copy("/env/xla_rocm_plugin.so", "plugin"), gap=Gap("library", soname, "x")
    )
    toolkits = known((Toolkit("rocm", "/opt/rocm", rocm, "the usual place"),), "test")
    environment = packages(*jax(release, flavour), libraries={"pjrt": xla}, toolkits=toolkits)
    return report_on(snapshot(amd(mi250(arch="gfx942"), rocm=rocm), environment, **variables))


def test_a_plugin_for_a_rocm_that_is_not_here_gives_way_to_one_for_the_rocm_that_is():
    report = lacking_in_rocm("libamdhip64.so.6", "0.5.0", "rocm60", "7.1.0")
    assert (commands(report)[-1], report.remaining) == ("install jax==0.7.1 jax-rocm7-plugin==0.7.1", ())


def test_a_build_that_needs_a_missing_tool_library_gives_way_to_one_that_does_not():
    report = lacking_in_rocm("librocm_smi64.so.1", "0.10.2", "rocm7", "7.2.1")
    assert "jax-rocm7-pjrt 0.10.2 needs librocm_smi64.so.1, which is missing" in report.plan
    assert report.remaining == ()


def test_a_rocm_that_lacks_what_every_build_needs_is_for_the_admin():
    report = lacking_in_rocm("librccl.so.1", "0.10.2", "rocm7", "7.2.1")
    assert commands(report) == []
    assert "For the admin: complete ROCm 7.2.1 in /opt/rocm." in report.plan


def test_the_admin_is_asked_for_one_rocm():
    plan = lacking_in_rocm("libamdhip64.so.6", "0.5.0", "rocm60", "5.7.1").plan
    assert (plan.count("For the admin"), "install ROCm 6.3 in /opt/rocm-6.3." in plan) == (1, True)


def test_the_rocm_7_plugin_that_finds_no_kernels_is_passed_over():
    assert "0.7.1" in commands(planned(amd(mi250(), rocm="7.1.0"), *jax("0.5.3", None)))[-1]


def test_a_missing_render_node_hides_no_fault_of_the_job():
    report = planned(amd(mi250(access="missing"), rocm="7.2.1"), *jax("0.9.1", "rocm7"))
    assert "jax-rocm7-pjrt==0.9.1.post6" in commands(report)[-1]
    assert report.remaining == ("gpu.device-missing",)


def test_of_two_plugins_in_doubt_the_one_for_the_nearer_rocm_is_taken():
    report = planned(amd(mi250(arch="gfx942"), rocm="7.0.2"), *jax("0.12.0", None))
    assert commands(report)[-1].endswith("jax-rocm7-plugin==0.12.0")


def test_the_admin_is_not_asked_to_install_over_another_rocm():
    plan = lacking_in_rocm("libamdhip64.so.6", "0.5.0", "rocm60", "5.7.1", ROCM_PATH="/opt/rocm").plan
    assert "install ROCm 6.3 in /opt/rocm-6.3." in plan
