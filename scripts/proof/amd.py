"""AMD set-ups, broken and healthy. Each has the ROCm that built its plugin in /opt/rocm, unless it says otherwise."""

from __future__ import annotations

from typing import Any

from tests.rig.hardware import MI100, MI250X, MI300X, MI355X, RX6800, AmdGpu

from .scenario import Scenario, rocm_of
from .stacks import plugin

ROCM_6, ROCM_10 = "0.5.0 ROCm 6", "0.12.0 ROCm 10"
ON_PATH = {"LD_LIBRARY_PATH": "/opt/rocm/lib"}  # the search path of a ROCm 6 plugin does not have it
ARCH, FLAG, MISSING = "arch-unsupported", "flag-invalid", "library-missing"
JAX_0_11 = ("jax==0.11.0", "jaxlib==0.11.0")


def _on(stack: str, title: str, cause: str | None = None, gpu: AmdGpu = MI300X, **options: Any) -> Scenario:
    options["node"] = {"gpus": [gpu], **options.get("node", {})}
    return Scenario(stack, title, cause, **{"files": rocm_of(stack), **options})


AMD = [
    _on(ROCM_6, "LLVM_PATH names nothing", env={**ON_PATH, "LLVM_PATH": "/gone"}, quick=True),
    _on(ROCM_6, "no hipBLASLt", MISSING, env=ON_PATH, without=["libhipblaslt"], quick=True),
    _on(ROCM_6, "no ld.lld", "linker-missing", env=ON_PATH, without=["ld.lld"]),
    _on(ROCM_6, "/opt/rocm is off the loader's path", MISSING),
    _on(
        ROCM_6,
        "no plugin, and /opt/rocm off the path",
        "plugin-missing",
        remove=["jax-rocm60-plugin", "jax-rocm60-pjrt"],
    ),
    _on(ROCM_6, "the node has ROCm 7", MISSING, files=rocm_of("0.7.1 ROCm")),
    _on(ROCM_6, "an MI355X", ARCH, MI355X, env=ON_PATH),
    _on(
        "0.7.1 ROCm",
        "a module of ROCm 6 in front",
        "library-shadowed",
        env={"LD_LIBRARY_PATH": "/apps/old/lib", "ROCM_PATH": "/apps/old"},
        files=lambda install: {**rocm_of("0.7.1 ROCm")(install), **rocm_of(ROCM_6, "/apps/old")(install)},
    ),
    _on("0.7.1 ROCm", "LLVM_PATH names nothing", "linker-missing", env={"LLVM_PATH": "/gone"}),
    _on("0.9.1 ROCm", "JAX_PLATFORMS=gpu", env={"JAX_PLATFORMS": "gpu"}, quick=True),
    _on("0.9.1 ROCm", "no code for the MI250X", ARCH, MI250X),
    _on("0.9.1 ROCm", "a gfx1030", ARCH, RX6800),
    _on("0.9.1 ROCm", "a full temp dir", "tmpdir-unusable", node={"tmp": "full"}, quick=True),
    _on("0.9.1 ROCm", "no rocprofiler-sdk", MISSING, without=["librocprofiler"]),
    _on("0.9.1 ROCm", "no hipFFT", MISSING, without=["libhipfft"]),
    _on("0.9.1 ROCm", "pjrt without its plugin", "package-mismatch", remove=["jax-rocm7-plugin"]),
    _on("0.10.2 ROCm", "an MI100", None, MI100),
    _on(
        "0.10.2 ROCm",
        "the plugin left at 0.9.1",
        "package-mismatch",
        add=plugin("rocm7", "0.9.1"),
        files=rocm_of("0.9.1 ROCm"),
    ),
    _on("0.10.2 ROCm", "jaxlib 0.11.0, and no ROCM_PATH", "linker-missing", add=JAX_0_11, quick=True),
    _on(
        "0.10.2 ROCm",
        "jaxlib 0.11.0, with ROCM_PATH",
        add=JAX_0_11,
        env={"ROCM_PATH": "/opt/rocm"},
        quick=True,
    ),
    _on("0.12.0 ROCm", "JAX_PLATFORMS=cuda,rocm", env={"JAX_PLATFORMS": "cuda,rocm"}),
    _on("0.12.0 ROCm", "JAX_PLATFORMS=gpu", FLAG, env={"JAX_PLATFORMS": "gpu"}),
    _on("0.12.0 ROCm", "the ROCm 10 plugin too", add=plugin("rocm10", "0.12.0")),
    _on(ROCM_10, "as installed", quick=True),
    _on(ROCM_10, "the ROCm 7 plugin too", add=plugin("rocm7", "0.12.0")),
    _on(ROCM_10, "on the PYTHONPATH of Python 3.11", "package-mismatch", python="3.11"),
    _on(ROCM_10, "an MI100", ARCH, MI100, quick=True),
    _on(ROCM_10, "a target's name as the override", FLAG, env={"HSA_OVERRIDE_GFX_VERSION": "gfx942"}),
]
