"""What real ROCm JAX was seen to do, as rules on described machines."""

import pytest

from tests.builders import amd, jax, mi250, nvidia, packages, report_on, severities, snapshot


def judged(release, *pins, node=None, flavour="rocm7", **variables):
    environment = packages(*jax(release, flavour), *pins)
    return severities(report_on(snapshot(node or amd(mi250(arch="gfx942")), environment, **variables)))


@pytest.mark.parametrize(
    ("release", "value", "severity"),
    [
        ("0.10.0", "gpu", None),
        ("0.10.1", "gpu", "error"),
        ("0.12.0", "cuda,rocm", None),
        ("0.12.0", "cuda", "error"),
        ("0.12.0", "cuda,cpu", "error"),
        ("0.12.0", "tpu,cpu", "error"),
    ],
)
def test_jax_skips_only_cuda_where_its_gpus_are_absent(release, value, severity):
    assert judged(release, JAX_PLATFORMS=value).get("platforms.invalid") == severity


def test_both_plugins_do_not_make_gpu_valid_on_an_nvidia_node():
    found = judged("0.10.2", *jax("0.10.2", "cuda12"), node=nvidia(), JAX_PLATFORMS="gpu")
    assert found["platforms.invalid"] == "error"


@pytest.mark.parametrize(("value", "severity"), [("tpu", "error"), ("cuda", "error"), ("GPU", None)])
def test_the_default_platform_has_to_start(value, severity):
    assert judged("0.12.0", JAX_PLATFORM_NAME=value).get("platforms.default-missing") == severity


@pytest.mark.parametrize(
    ("value", "severity"),
    [("10.3.0", None), *((value, "error") for value in ("gfx1030", "10.3", "10.3.0 ", "", "11.0.0"))],
)
def test_an_override_is_three_numbers_of_the_gpus_generation(value, severity):
    found = judged("0.10.2", node=amd(mi250(arch="gfx1031")), HSA_OVERRIDE_GFX_VERSION=value)
    assert found.get("arch.bad-override") == severity


def test_an_override_may_misname_a_gpu_that_is_not_the_first():
    node = amd(mi250(arch="gfx1100"), mi250(arch="gfx1036"))
    assert "arch.bad-override" not in judged("0.10.2", node=node, HSA_OVERRIDE_GFX_VERSION="11.0.0")


@pytest.mark.parametrize(
    ("release", "arch", "severity"),
    [
        ("0.12.0", "gfx908", "error"),
        ("0.12.0", "gfx1030", "error"),
        ("0.12.0", "gfx90a", None),
        ("0.11.2", "gfx908", None),
        ("0.9.1", "gfx1100", "error"),
        ("0.9.1", "gfx942", None),
        ("0.9.1.post6", "gfx1030", None),
    ],
)
def test_a_release_that_cannot_compile_for_the_gpu(release, arch, severity):
    assert judged(release, node=amd(mi250(arch=arch))).get("arch.no-compiler") == severity


@pytest.mark.parametrize(
    ("flavour", "release", "plugin", "severity"),
    [
        ("rocm7", "0.10.2", "0.9.1", "error"),
        ("rocm7", "0.10.2", "0.12.0", "warning"),
        ("cuda12", "0.8.2", "0.10.2", "warning"),
        ("cuda12", "0.8.2", "0.6.2", "error"),
        ("cuda12", "0.4.38", "0.6.2", "error"),
        ("cuda12", "0.6.2", "0.5.3", "warning"),
        ("cuda12", "0.6.2", "0.7.0", "error"),
        ("cuda12", "0.7.0", "0.6.2", "error"),
        ("cuda12", "0.8.0", "0.10.2", "warning"),
        ("cuda12", "0.9.2", "0.8.1", "warning"),
        ("cuda12", "0.10.2", "0.10.1", "error"),
        ("cuda12", "0.12.0", "0.10.2", "warning"),
        ("rocm7", "0.12.0", "0.10.2", "warning"),
        ("rocm7", "0.12.0", "0.9.1", "error"),
        ("cuda12", "0.12.1", "0.11.2", "error"),
        ("cuda12", "0.12.1", "0.12.0", "warning"),
    ],
)
def test_a_plugin_of_another_release(flavour, release, plugin, severity):
    pins = [f"jax-{flavour}-{part}=={plugin}" for part in ("plugin", "pjrt")]
    found = judged(release, *pins, node=nvidia() if flavour == "cuda12" else None, flavour=flavour)
    assert found["plugin.version-mismatch"] == severity


@pytest.mark.parametrize(("release", "severity"), [("0.9.2", "error"), ("0.10.2", "warning")])
def test_pjrt_without_its_plugin(release, severity):
    assert judged(release, "-jax-rocm7-plugin")["plugin.incomplete"] == severity


@pytest.mark.parametrize(("release", "severity"), [("0.9.1", None), ("0.12.0", "error")])
def test_turning_triton_off_helps_only_the_first_build_of_0_9_1(release, severity):
    found = judged(release, node=amd(mi250(arch="gfx1030")), XLA_FLAGS="--xla_gpu_enable_triton_gemm=false")
    assert found.get("arch.no-compiler") == severity
