"""The suggestions against real installers, real wheels and real JAX."""

import re

import pytest
from packaging.version import Version

from preflight.matrix import Matrix
from preflight.matrix.releases import NvidiaWheel, Wheel
from tests.rig import A100, B200, H100, MI250X, MI300X, RTX4090, T4, V100, environment, variant
from tests.rig.environments import uv

pytestmark = pytest.mark.heavy

# The index as it was when the matrix was read from it.
AS_OF = Matrix().date()
# A mirror can get a release days after its date.
ROWS = sorted((*Matrix().rows(Wheel), *Matrix().rows(NvidiaWheel)), key=lambda row: Version(row.version))
LISTED = {row.name: f"{row.name}<={row.version}" for row in ROWS}.values()
OLDER = {"driver": "535.104.05", "cuda": "12.2"}
KINDS = {
    "V100, driver 580": (lambda rig: rig.nvidia([V100] * 2), "3.12", []),
    "T4, driver 550": (lambda rig: rig.nvidia([T4], driver="550.54.14", cuda="12.4"), "3.11", []),
    "A100, driver 535": (lambda rig: rig.nvidia([A100] * 2, **OLDER), "3.10", []),
    "A100, glibc 2.17": (lambda rig: rig.nvidia([A100], **OLDER), "3.11", ["--glibc", "2.17"]),
    "A100, jax 0.6.1": (lambda rig: rig.nvidia([A100], **OLDER), "3.12", ["--jax", "0.6.1"]),
    "RTX 4090, driver 570": (lambda rig: rig.nvidia([RTX4090], driver="570.124.06", cuda="12.8"), "3.13", []),
    "H100, driver 580": (lambda rig: rig.nvidia([H100] * 2), "3.12", []),
    "B200, driver 580": (lambda rig: rig.nvidia([B200] * 2), "3.12", []),
    "V100 beside H100": (lambda rig: rig.nvidia([H100, V100]), "3.14", []),
    "MI250X, ROCm 6.4": (lambda rig: rig.amd([MI250X], rocm="6.4.1"), "3.12", []),
    "MI250X, ROCm 7.2": (lambda rig: rig.amd([MI250X], rocm="7.2.1"), "3.11", []),
    "MI300X, ROCm 7.0": (lambda rig: rig.amd([MI300X], rocm="7.0.2"), "3.12", []),
}


def suggested(rig, kind):
    make, python, options = KINDS[kind]
    node = make(rig)
    result = node.preflight("suggest", "--python-version", python, *options)
    warned = [warning["rule"] for warning in result.report["warnings"]]
    # The one plugin that ROCm 7.0 built needs AMD's own jaxlib for its solvers.
    assert (result.returncode, warned) == (0, ["known.bad-on-gpu"] if "ROCm 7.0" in kind else []), result
    return node, python, result.report


@pytest.mark.parametrize("kind", KINDS)
def test_uv_resolves_it_to_the_versions_that_were_judged(rig, tmp_path, kind):
    _, python, suggestion = suggested(rig, kind)
    (tmp_path / "wanted.txt").write_text("\n".join(suggestion["requirements"]))
    (tmp_path / "constraints.txt").write_text("\n".join([*suggestion["constraints"], *LISTED]))
    platform = "x86_64-manylinux_2_17" if "glibc" in kind else "x86_64-manylinux_2_36"
    uv(
        *(
            "pip",
            "compile",
            tmp_path / "wanted.txt",
            "-c",
            tmp_path / "constraints.txt",
            "-o",
            tmp_path / "locked.txt",
        ),
        *("--python-version", python, "--python-platform", platform, "--only-binary", ":all:"),
        *("--exclude-newer", AS_OF),
    )
    locked = re.findall(r"^((?:jax|nvidia)\S*)==(\S+)", (tmp_path / "locked.txt").read_text(), re.MULTILINE)
    assert dict(locked) == suggestion["packages"]


@pytest.mark.parametrize(
    "kind", ["V100, driver 580", "T4, driver 550", "A100, driver 535", "H100, driver 580"]
)
def test_installed_it_passes_the_check_and_jax_starts(rig, kind):
    node, python, suggestion = suggested(rig, kind)
    installed = environment(*suggestion["requirements"], python=python, as_of=AS_OF)
    checked = node.preflight("--python", installed)
    assert (checked.report["verdict"], checked.report["unchecked"]) == ("pass", []), checked
    if suggestion["plugin"] == "cuda13":  # a later CUPTI asks the driver for tables that the stand-in lacks
        installed = variant(installed, add=["nvidia-cuda-cupti==13.0.*"])
    started = node.jax(installed, "import jax; print(jax.__version__, jax.default_backend())")
    assert started.stdout.split() == [suggestion["jax"], "gpu"], started
