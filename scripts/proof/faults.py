"""Set-ups that are broken in the ways in which users break them."""

from __future__ import annotations

from tests.rig.environments import conda
from tests.rig.hardware import A100, B200, K80, T4, V100

from .scenario import Scenario as S
from .scenario import flags, module, old_toolkit_in_usual_place, on_library_path, on_path, replaced, truncated
from .stacks import CUBLAS_12_1, CUDNN_9_1, NVJITLINK_12_1, PTXAS_12_1, STACKS, STALE, wheel_folder

PTXAS, NVCC = "nvidia/cuda_nvcc/bin/ptxas", "nvidia-cuda-nvcc-cu12"
CRASHES = '#!/bin/sh\n[ "$1" = --version ] && echo "release 12.5, V12.5.40" && exit\nkill -SEGV $$\n'
CONDA_CUFFT = "../../../targets/x86_64-linux/lib/libcufft.so.11.4.1.4"
OLD_NVJITLINK = on_library_path(NVJITLINK_12_1)
DRIVER_535 = {"driver": "535.104.05", "cuda": "12.2"}
SHADOWED, OLD, MISSING, FLAG = "library-shadowed", "library-too-old", "library-missing", "flag-invalid"


def _cuda13_root(_: object) -> dict[str, str]:
    return {"CUDA_ROOT": str(STACKS["0.9.2 CUDA 13"]().site_packages / "nvidia/cu13")}


def cuda13_module(_: object) -> dict[str, str]:
    wheels = STACKS["0.12.1 CUDA 13"]().site_packages / "nvidia"
    return {"CUDA_ROOT": f"{wheels}/cu13", "LD_LIBRARY_PATH": f"{wheels}/cu13/lib:{wheels}/cudnn/lib"}


def _preloaded_nvjitlink(_: object) -> dict[str, str]:
    return {"LD_PRELOAD": f"{wheel_folder(NVJITLINK_12_1, 'lib')}/libnvJitLink.so.12"}


def _old_nvlink(_: object) -> dict[str, str]:
    folder = conda("--no-deps", "cuda-nvcc-tools=12.1")
    return {
        "PATH": f"{folder}/bin:/usr/bin",
        **flags("--xla_gpu_enable_llvm_module_compilation_parallelism=true"),
    }


def _old_cxx(_: object) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": f"{conda('--no-deps', 'libgcc=4.8.5')}/lib"}


FAULTS = [
    S("0.12.1", "nvJitLink 12.1 on LD_LIBRARY_PATH", SHADOWED, env=OLD_NVJITLINK, quick=True),
    S("0.12.1", "nvJitLink 12.1 in LD_PRELOAD", SHADOWED, env=_preloaded_nvjitlink),
    S("0.8.2", "a CUDA 12.1 module without cuSPARSE", SHADOWED, env=module(NVJITLINK_12_1, CUBLAS_12_1)),
    S("0.6.2", "nvJitLink 12.1 on LD_LIBRARY_PATH", SHADOWED, env=OLD_NVJITLINK),
    S("0.5.3", "nvJitLink 12.1 on LD_LIBRARY_PATH", SHADOWED, env=OLD_NVJITLINK),
    S("0.4.28", "nvJitLink 12.1 on LD_LIBRARY_PATH", SHADOWED, env=OLD_NVJITLINK, quick=True),
    S("0.4.38", "a CUDA 12.1 module is loaded", "ptxas-too-old", env=module(*STALE)),
    S("0.8.2", "the libstdc++ of GCC 4.8 on LD_LIBRARY_PATH", SHADOWED, env=_old_cxx),
    S("0.12.1", "nvJitLink pinned to 12.1", OLD, add=[NVJITLINK_12_1]),
    S("0.12.1", "cuBLAS pinned to 12.1", OLD, add=[CUBLAS_12_1], quick=True),
    S("0.12.1", "the CUDA runtime pinned to 12.0", OLD, add=["nvidia-cuda-runtime-cu12==12.0.146"]),
    S("0.12.1", "cuDNN 9.1 on two GPUs", OLD, add=[CUDNN_9_1], node={"gpus": [A100, A100]}),
    S("0.10.2", "cuDNN pinned to 9.1", OLD, add=[CUDNN_9_1]),
    S("0.6.2", "cuDNN pinned to 9.1", OLD, add=[CUDNN_9_1]),
    S("0.5.3", "cuDNN 8 left from an older JAX", OLD, add=["nvidia-cudnn-cu12==8.9.7.29"]),
    S("0.6.2 local", "a module with cuDNN 9.1", OLD, env=module(CUDNN_9_1, whole=True, home="CUDA_ROOT")),
    S("0.12.1 local", "no module is loaded", MISSING, quick=True),
    S("0.12.1", "CUPTI uninstalled", MISSING, remove=["nvidia-cuda-cupti-cu12"]),
    S("0.12.1", "cuSOLVER uninstalled", MISSING, remove=["nvidia-cusolver-cu12"]),
    S("0.12.1 CUDA 13", "cuFFT uninstalled", MISSING, remove=["nvidia-cufft"]),
    S(
        "0.8.2",
        "cuSPARSE cut short by a full disk",
        MISSING,
        files=truncated("nvidia/cusparse/lib/libcusparse.so.12"),
    ),
    S(
        "0.6.2",
        "cuFFT cut short, and JAX_PLATFORMS=cpu",
        MISSING,
        env={"JAX_PLATFORMS": "cpu"},
        files=truncated("nvidia/cufft/lib/libcufft.so.11"),
        quick=True,
    ),
    S("0.4.38", "cuBLAS uninstalled", MISSING, remove=["nvidia-cublas-cu12"]),
    S("0.4.28", "cuDNN 9 in place of 8", MISSING, add=[CUDNN_9_1]),
    S("0.10.2 conda-forge", "cuFFT deleted", MISSING, files=replaced(CONDA_CUFFT, None)),
    S("0.9.1 ROCm", "no ROCm on an AMD node", MISSING),
    S("0.4.28", "the nvcc wheel uninstalled", "ptxas-missing", remove=[NVCC], quick=True),
    S("0.10.2", "the nvcc wheel uninstalled", "ptxas-missing", remove=[NVCC]),
    S(
        "0.12.1",
        "nvJitLink turned off, no ptxas",
        "ptxas-missing",
        files=replaced(PTXAS, None),
        env=flags("--xla_gpu_enable_libnvjitlink=false"),
    ),
    S("0.4.28", "ptxas dies of SIGSEGV", "ptxas-broken", files=replaced(PTXAS, CRASHES), quick=True),
    S("0.6.2", "ptxas cannot be executed", "ptxas-broken", files=replaced(PTXAS, b"")),
    S("0.4.33", "ptxas pinned to 12.3.103", "ptxas-broken", add=[f"{NVCC}==12.3.103"]),
    S("0.4.38", "CUDA 12.1 in /usr/local/cuda", "ptxas-too-old", files=old_toolkit_in_usual_place),
    S("0.4.38", "ptxas 12.1 on PATH", "ptxas-too-old", env=on_path(PTXAS_12_1)),
    S("0.5.3", "ptxas 12.1 on a B200", "ptxas-too-old", add=[PTXAS_12_1], node={"gpus": [B200]}),
    S("0.4.33", "ptxas 12.5 on a B200", "ptxas-too-old", add=[f"{NVCC}==12.5.40"], node={"gpus": [B200]}),
    S(
        "0.8.2",
        "only the ptxas of CUDA 11.7",
        "ptxas-too-old",
        remove=[NVCC],
        env=on_path("nvidia-cuda-nvcc-cu11==11.7.99"),
    ),
    S("0.12.1", "the nvcc wheel uninstalled", "libdevice-missing", remove=[NVCC], quick=True),
    S("0.12.1", "on PYTHONPATH, without the nvcc wheel", "libdevice-missing", remove=[NVCC], python="3.12"),
    S("0.6.2 local", "a module that sets only CUDA_HOME", "libdevice-missing", env=module(whole=True)),
    S("0.9.2 CUDA 13", "nvidia-nvvm uninstalled", "libdevice-missing", remove=["nvidia-nvvm"]),
    S("0.6.2", "parallel compilation with nvlink 12.1 on PATH", "linker-missing", env=_old_nvlink),
    S(
        "0.10.2",
        "CUDA_ROOT names CUDA 13, on a V100",
        "arch-unsupported",
        env=_cuda13_root,
        node={"gpus": [V100]},
    ),
    S("0.9.2 CUDA 13", "a V100", "arch-unsupported", node={"gpus": [V100]}),
    S(
        "0.4.28",
        "a B200, with ptxas 12.9",
        "arch-unsupported",
        add=[f"{NVCC}==12.9.86"],
        node={"gpus": [B200]},
    ),
    S("0.12.1", "a K80", "arch-unsupported", node={"gpus": [K80]}),
    S(
        "0.6.2",
        "BF16 matmuls on a T4",
        FLAG,
        env={"JAX_DEFAULT_MATMUL_PRECISION": "BF16_BF16_F32"},
        node={"gpus": [T4]},
    ),
    S("0.12.1", "a flag that was removed", FLAG, env=flags("--xla_gpu_graph_level=0"), quick=True),
    S("0.4.28", "a flag of a later release", FLAG, env=flags("--xla_gpu_enable_libnvjitlink=true")),
    S("0.10.2 conda-forge", "a misspelt flag", FLAG, env=flags("--xla_gpu_determinstic_ops=true")),
    S("0.8.2", "=yes for a boolean flag", FLAG, env=flags("--xla_gpu_deterministic_ops=yes")),
    S(
        "0.12.1",
        "flags separated by commas",
        FLAG,
        env=flags("--xla_gpu_deterministic_ops=true,--xla_dump_to=x"),
    ),
    S("0.6.2", "a blank in place of =", FLAG, env=flags("--xla_dump_to dump")),
    S("0.5.3", "an en dash", FLAG, env=flags("-\u2013xla_force_host_platform_device_count=4")),
    S("0.12.1", "a flag without its dashes", FLAG, env=flags("xla_gpu_deterministic_ops=true")),
    S("0.12.1", "JAX_PLATFORMS=gpu", FLAG, env={"JAX_PLATFORMS": "gpu"}, quick=True),
    S("0.4.28", "JAX_PLATFORMS=gpu", FLAG, env={"JAX_PLATFORMS": "gpu"}),
    S("0.6.2", "JAX_PLATFORMS='cuda, cpu'", FLAG, env={"JAX_PLATFORMS": "cuda, cpu"}),
    S("0.12.1", "a memory fraction of 90%", FLAG, env={"XLA_PYTHON_CLIENT_MEM_FRACTION": "90%"}, quick=True),
    S("0.8.2", "an allocator of a later release", FLAG, env={"XLA_PYTHON_CLIENT_ALLOCATOR": "vmm"}),
    S(
        "0.6.2",
        "both memory fractions set",
        FLAG,
        env={"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5", "XLA_CLIENT_MEM_FRACTION": ".5"},
    ),
    S("0.4.28", "a full temp dir", "tmpdir-unusable", node={"tmp": "full"}),
    S("0.10.2", "a read-only temp dir", "tmpdir-unusable", node={"tmp": "read-only"}),
    S("0.12.1 CUDA 13", "driver 535", "driver-too-old", node=DRIVER_535),
    S(
        "0.12.1 local",
        "CUDA 13 as a module, on driver 535",
        "driver-too-old",
        env=cuda13_module,
        node=DRIVER_535,
    ),
    S("0.6.2 local", "CUDA 13 as a module", MISSING, env=cuda13_module),
    S("0.12.1", "driver 470", "driver-too-old", node={"driver": "470.82.01", "cuda": "11.4"}),
    S("0.12.1", "the driver was upgraded without a reboot", "driver-mismatch", node={"module": "550.54.14"}),
    S("0.6.2", "no libcuda", "driver-missing", node={"libraries": False}),
    S("0.12.1", "CUDA_VISIBLE_DEVICES names no GPU", "gpu-hidden", env={"CUDA_VISIBLE_DEVICES": "3"}),
    S("0.12.1", "an exclusive GPU in use", "gpu-busy", node={"gpus": [A100(mode=3, used=900, pid=1)]}),
    S("0.12.1", "no plugin", "plugin-missing", remove=["jax-cuda12-plugin", "jax-cuda12-pjrt"]),
    S("0.12.1", "jaxlib left at 0.10.2", "package-mismatch", add=["jaxlib==0.10.2"]),
    S("0.8.2", "pjrt without its plugin", "package-mismatch", remove=["jax-cuda12-plugin"]),
]
