"""One plan for a whole report, on snapshots."""

import json
import subprocess

import pytest

from preflight.analysis.case import Case
from preflight.model.fact import UNKNOWN, known
from preflight.model.report import Report
from preflight.model.report.finding import Finding, Need
from preflight.model.snapshot import Snapshot
from preflight.model.snapshot.environment import Environment, Package, Toolkit
from preflight.model.snapshot.libraries import Copy, Library
from preflight.remedies import Files, with_fixes
from preflight.render import render
from tests.builders import MATRIX, a100, amd, bare, jax, mi250, nvidia, packages, report_on, snapshot
from tests.remedies.planning import DRIVER_535, RTX_5090, V100, commands, from_a_log, planned


def test_variables_then_removals_then_one_install():
    report = planned(DRIVER_535, *jax("0.9.2", "cuda13"), JAX_PLATFORMS="gpu")
    assert commands(report) == [
        "export JAX_PLATFORMS=cuda",
        "uninstall -y jax-cuda13-plugin jax-cuda13-pjrt",
        "install jax[cuda12]==0.9.2",
    ]
    assert report.remaining == ()


def test_all_findings_share_one_move_which_is_the_smallest_and_gives_its_reason():
    report = planned(nvidia(RTX_5090), *jax("0.4.28"), "nvidia-cuda-nvcc-cu12==12.5.40")
    (install,) = commands(report)
    assert install.startswith("install jax[cuda12]==0.4.33 ")
    assert "JAX moves from 0.4.28 to 0.4.33, the nearest release that works: This JAX writes" in report.plan
    assert len(report.errors) > 1
    assert render(report, "text").count("pip install") == 1
    assert all("jax[cuda12]==0.4.33" in finding.fix for finding in report.errors)


def test_of_two_plugins_one_goes_whole():
    report = planned(DRIVER_535, *jax("0.9.2", "cuda13"), *jax("0.9.2"))
    removal, install = commands(report)
    assert (removal, "cuda13" in install) == ("uninstall -y jax-cuda13-plugin jax-cuda13-pjrt", False)


def test_removing_a_plugin_is_change_enough_to_keep_jax():
    both = snapshot(DRIVER_535, packages(*jax("0.9.2", "cuda13"), *jax("0.9.2")))
    assert commands(from_a_log(Need("working-install"), subject=both))[-1] == "install jax[cuda12]==0.9.2"


def test_a_second_change_of_a_variable_builds_on_the_first():
    flags = "--xla_gpu_graph_level=0 --xla_gpu_deterministic_ops=yes --xla_dump_to=d"
    (line,) = commands(planned(nvidia(), *jax(), XLA_FLAGS=flags))
    assert "graph_level" not in line
    assert "=yes" not in line
    assert "--xla_dump_to=d" in line


def test_what_would_remain_is_named():
    report = planned(
        nvidia(a100(name="B200", arch="sm_100"), version="570.124.06", cuda="12.8"), *jax("0.9.2", None)
    )
    assert report.remaining == ("known.bad-on-gpu",)
    assert "# Not fixed (warning, known.bad-on-gpu)" in report.plan


def test_the_admins_part_is_a_comment_without_sudo():
    report = report_on(snapshot(nvidia(a100(uncorrected_ecc=3))))
    assert (commands(report), "sudo" in report.plan) == ([], False)
    assert report.plan.startswith("# For the admin (error, gpu.ecc-errors)")


def test_information_and_ignored_findings_change_nothing():
    informed = report_on(snapshot(environment=packages(*jax("0.4.28"), python="3.11.1", complete=False)))
    assert ([f.severity for f in informed.findings if f.needs], informed.plan) == (["info"], "")
    assert report_on(snapshot(JAX_PLATFORMS="gpu"), ignore=("flag-invalid",)).plan == ""


def test_a_guess_does_not_move_jax():
    report = planned(amd(mi250(), rocm="7.0.2"), *jax("0.9.2", "rocm7"))
    assert (report.verdict, commands(report)) == ("warn", [])


def test_a_radeon_gets_the_override_of_its_family():
    report = planned(amd(mi250(name="RX 6700 XT", arch="gfx1031"), rocm="7.2.1"), *jax("0.10.2", "rocm7"))
    assert (commands(report), report.remaining) == (["export HSA_OVERRIDE_GFX_VERSION=10.3.0"], ())


def test_jax_for_the_cpu_stays_so_on_a_machine_without_a_gpu():
    assert commands(planned(bare(), *jax("0.9.2", None), "jaxlib==0.8.2")) == ["install jax==0.9.2"]


@pytest.mark.parametrize(
    ("python", "path", "expected"),
    [("3.10.4", "python3.10", "0.6.2"), ("3.13.1", "python3.13t", None), ("3.13.1", "python3.13", "0.12.1")],
)
def test_the_release_exists_for_this_python(python, path, expected):
    environment = packages(python=python, search_path=(f"/env/lib/{path}/site-packages",))
    version = commands(report_on(snapshot(DRIVER_535, environment)))[0].split("==")[1]
    assert version == expected if expected else version != "0.12.1"


@pytest.mark.parametrize(
    ("need", "expected"),
    [
        (Need("working-install"), "install jax[cuda12]"),
        (Need("install", "jax[cuda12]>=0.4.36"), "install jax[cuda12]>=0.4.36"),
    ],
)
def test_nothing_is_pinned_where_the_release_and_python_are_unknown(need, expected):
    assert commands(from_a_log(need)) == [expected]


def test_an_unpinned_jax_gets_the_extra_that_every_python_has():
    assert commands(from_a_log(Need("working-install"), subject=Snapshot(node=nvidia()))) == [
        "install jax[cuda12]"
    ]


@pytest.mark.parametrize(
    ("node", "release", "expected"),
    [
        (
            nvidia(version="470.82.01", cuda="11.4"),
            "0.4.20",
            "jax==0.4.22 jaxlib==0.4.22 jax-cuda11-plugin==0.4.22 ",
        ),
        (nvidia(V100), "0.4.20", "jax[cuda12]==0.4.23 numpy<2 "),
    ],
)
def test_a_move_is_to_the_release_that_its_pins_are_for_though_python_is_unknown(node, release, expected):
    known = Snapshot(node=node, environment=Environment(packages={"jax": Package("jax", release)}))
    assert commands(from_a_log(Need("working-install"), subject=known))[0].startswith(f"install {expected}")


def test_a_log_keeps_the_release_that_is_known():
    known = Snapshot(environment=Environment(packages={"jax": Package("jax", "0.5.3")}))
    assert commands(from_a_log(Need("working-install"), subject=known)) == ["install jax[cuda12]==0.5.3"]


def test_a_flag_is_added_to_a_value_that_is_not_known():
    plan = from_a_log(Need("add-flag", "--a="), Need("add-flag", "--b=1")).plan
    script = f'XLA_FLAGS=--x\n{plan}\nprintf %s "$XLA_FLAGS"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == "--x --a= --b=1"


@pytest.mark.parametrize(
    ("other", "first"), [("9.1.0.70", ["export LD_LIBRARY_PATH=/mpi/lib"]), ("9.10.2.21", [])]
)
def test_a_pin_of_cudnn_takes_another_release_off_the_path(other, first):
    wheel = Copy("/env/libcudnn.so.9", "plugin", version="9.29.0.40", package="nvidia-cudnn-cu12")
    hidden = Copy("/sw/lib/libcudnn.so.9", "LD_LIBRARY_PATH", "/sw/lib", other)
    installed = (*jax("0.9.2"), "nvidia-cudnn-cu12==9.29.0.40", "nvidia-cuda-runtime-cu12==12.9.79")
    environment = packages(*installed, libraries={"cudnn": Library("libcudnn.so.9", wheel, (hidden,))})
    report = report_on(snapshot(nvidia(V100), environment, LD_LIBRARY_PATH="/sw/lib:/mpi/lib"))
    assert commands(report) == [*first, "install nvidia-cudnn-cu12==9.10.2.21"]


def test_an_editable_jax_is_not_replaced():
    report = planned(DRIVER_535, *jax("0.9.2", None), Package("jax", "0.9.2", editable=True))
    assert (commands(report), report.remaining) == ([], ("plugin.missing",))


def test_one_plan_serves_a_directory_of_nodes(preflight, save, tmp_path):
    nodes = save(a1=snapshot(), v1=snapshot(nvidia(V100)), sick=snapshot(nvidia(a100(uncorrected_ecc=3))))
    job = tmp_path / "job.txt"
    job.write_text(json.dumps(snapshot(environment=packages(*jax("0.9.2", None))).to_json()))
    plan = preflight("--from", job, "--on", nodes, "--format", "shell").stdout
    assert commands(Report(plan=plan)) == ["install jax[cuda12]==0.9.2 nvidia-cudnn-cu12==9.10.2.21"]
    assert "# For the admin (error, gpu.ecc-errors): sick:" in plan
    assert preflight("--from", job, "--on", nodes).stdout.count("pip install") == 1


def test_the_shell_format_is_the_plan_alone_and_text_in_it_stays_text(tmp_path):
    finding = Finding(
        "known-bug", "a.b", "error", "node", "x\ntouch made\r`touch made`", fix="touch made\nsudo y"
    )
    report = with_fixes(Report((finding,)), Case(Snapshot(), MATRIX))
    assert render(report, "shell") == report.plan + "\n"
    subprocess.run(["bash", "-ec", 'eval "$0"', render(report, "shell")], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_driver_that_hides_the_gpus_asks_for_another_check(is_hidden):
    node = nvidia(kernel_module="550.54.14")
    subject = snapshot(node.replace(gpus=UNKNOWN) if is_hidden else node)
    report = with_fixes(
        report_on(subject), Case(subject, MATRIX), files=Files(lambda _: None, lambda *_: None)
    )
    assert ("check again" in report.plan) == is_hidden


def test_advice_that_two_faults_share_stands_once():
    faults = (
        Finding("library-missing", rule, "error", "job", "x", fix="# Do it.") for rule in ("a.b", "a.c")
    )
    assert with_fixes(Report(tuple(faults)), Case(Snapshot(), MATRIX)).plan.count("Do it.") == 1


def test_a_blackwell_gpu_gets_no_older_jax_that_writes_sm_90a_too():
    report = planned(nvidia(RTX_5090), *jax("0.4.26"), python="3.11.1")
    assert "jax[cuda12]==0.4.33" in commands(report)[-1]


@pytest.mark.parametrize(
    ("toolkit", "expected"),
    [(None, True), ("12.1.1", True), ("13.0.0", True), ("12.9.1", False)],
)
def test_a_new_plugin_gets_its_own_compiler_unless_cuda_root_has_as_good_a_one(toolkit, expected):
    toolkits = known((Toolkit("cuda", "/cuda", toolkit, "CUDA_ROOT"),) if toolkit else (), "test")
    report = report_on(
        snapshot(DRIVER_535, packages(*jax("0.6.2", None), toolkits=toolkits), CUDA_ROOT="/cuda")
    )
    assert ("unset CUDA_ROOT" in commands(report)) == expected
