"""What is read of the node and of a path outside the environment, for a plan alone."""

import pytest

from preflight.matrix.releases import Build
from preflight.model.snapshot.environment import Package
from preflight.probes.coming import with_coming_rocm
from preflight.probes.job import Job
from preflight.probes.packages import with_dependents
from tests.builders import MATRIX, jax, packages

NEEDED = (*MATRIX.first(Build, name="jax-rocm60-pjrt", version="0.5.0").needed, "libhipblaslt.so.0")


def foreseen(root, without=""):
    for name in (*(f"lib/{soname}" for soname in NEEDED), "llvm/bin/ld.lld", "amdgcn/bitcode/ocml.bc"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if not (without and without in name):
            (root / name).write_text("x")
    job = Job({"LD_LIBRARY_PATH": f"{root}/lib", "ROCM_PATH": str(root)})
    return with_coming_rocm(packages(*jax("0.5.0", "rocm60")), job, MATRIX)


def test_a_whole_rocm_lacks_nothing(tmp_path):
    environment = foreseen(tmp_path)
    assert (environment.libraries, environment.compiler.lld.known) == ({}, True)


def test_a_library_that_the_plugin_links_to_stops_it(tmp_path):
    assert foreseen(tmp_path, "rccl").libraries["pjrt"].gap.subject == "librccl.so.1"


def test_a_library_that_the_plugin_opens_is_missing_alone(tmp_path):
    libraries = foreseen(tmp_path, "hipblaslt").libraries
    assert (libraries["pjrt"].gap, libraries["hipblaslt"].copy) == (None, None)


def test_the_linker_is_looked_for(tmp_path):
    assert foreseen(tmp_path, "ld.lld").compiler.lld.absent


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ((), ()),
        (("numpy", "nvidia_cublas_cu12", "flax"), ()),
        (("pandas", "rocm_sdk_core"), ("pandas", "rocm-sdk-core")),
    ],
)
def test_what_lies_beside_a_jax_from_outside(tmp_path, others, expected):
    for name in ("jax", "jaxlib", "jax_cuda12_pjrt", *others):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
    environment = packages(Package("jax", "1.0", location=str(tmp_path)))
    assert with_dependents(environment).beside_jax == expected
