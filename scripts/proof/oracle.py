"""A set-up on its stand-in node, and what real JAX does there."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.rig.environments import Environment, environment, variant
from tests.rig.host import cached, call, program
from tests.rig.machines import Rig
from tests.rig.node import Node

from .scenario import Scenario
from .stacks import STACKS

HERE = Path(__file__).parent
CPU_SECONDS = 120  # one that compiles for ever counts as dead; autotuning for a Radeon takes over 30
NO_GRAPHS = "--xla_gpu_graph_min_graph_size=1000"  # the stand-ins have no CUDA or HIP graphs
# Autotuning times kernels, which the stand-in does not run; Triton would take matmuls away from cuBLAS.
CUDA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
# Each saves CPU time: a preallocated pool's index takes a thirty-second of the GPU's memory on the host.
THRIFT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class SetUp:
    scenario: Scenario
    node: Node
    stack: Environment  # which holds the packages
    install: Environment  # whose interpreter runs the job
    env: Mapping[str, str]

    @property
    def on_cpu(self) -> bool:
        """Whether the user asks for the CPU."""
        return self.env.get("JAX_PLATFORMS") == "cpu"


@dataclass(frozen=True)
class Run:
    stages: dict[str, Any]  # what job.py told after each
    log: str
    outcome: str  # runs, partly, falls back or dies


def set_up(scenario: Scenario, rig: Rig) -> SetUp:
    install = STACKS[scenario.stack]()
    if scenario.add or scenario.remove:
        install = variant(install, add=scenario.add, remove=scenario.remove)
    env = dict(scenario.env(install) if callable(scenario.env) else scenario.env)
    files = {
        os.path.normpath(path): entry
        for path, entry in scenario.files(install).items()
        if not any(text in path for text in scenario.without)
    }
    node = (
        rig.amd(files=files, rocm=None, **scenario.node)
        if scenario.is_amd
        else rig.nvidia(files=files, **scenario.node)
    )
    if scenario.python:
        env["PYTHONPATH"] = str(install.site_packages)
    return SetUp(
        scenario, node, install, environment(python=scenario.python) if scenario.python else install, env
    )


def idle_libraries() -> Path:
    source = HERE / "idle_libraries.c"

    def build(directory: Path) -> None:
        call(program("cc"), "-O2", "-shared", "-fPIC", "-o", directory / "idle.so", source, "-ldl")

    return Path(cached("idle", source.read_text(), build)) / "idle.so"


def stand_in_variables(made: SetUp) -> dict[str, str]:
    """The set-up's variables, and what JAX needs besides to get through a step on the stand-in driver."""
    env, flags = {**THRIFT, **made.env}, NO_GRAPHS
    if not made.scenario.is_amd:
        env["LD_PRELOAD"] = f"{idle_libraries()} {env.get('LD_PRELOAD', '')}"
        flags += f" {CUDA_FLAGS}"
    given = env.get("XLA_FLAGS", "")
    return {**env, "XLA_FLAGS": f"{flags} {given}" if given.startswith("-") or not given else given}


def run_jax(
    made: SetUp, *options: str, under: Sequence[object] = (), env: Mapping[str, str] | None = None
) -> Run:
    """Run job.py with these options, as the arguments of the command `under` if there is one."""
    variables = {**stand_in_variables(made), **(env or {})}
    options = (*options, f"torch-{made.scenario.torch}", "on-cpu" if made.on_cpu else "on-gpu")
    limit = [program("prlimit"), f"--cpu={CPU_SECONDS}", "--core=0"]
    result = made.node.run(
        [*limit, *under, made.install, HERE / "job.py", *options], env=variables, timeout=900
    )
    told = [json.loads(line[6:]) for line in result.stdout.splitlines() if line.startswith("stage ")]
    errors = "".join(f"{stage['stage']}: {stage['error']}\n" for stage in told if "error" in stage)
    stages = {stage["stage"]: stage for stage in told}
    return Run(stages, result.stderr + errors, _outcome(stages, made.on_cpu))


def _outcome(stages: dict[str, Any], on_cpu: bool) -> str:
    passed = {name for name, stage in stages.items() if "error" not in stage}
    if "start" in passed and stages["start"]["platform"] == "cpu" and not on_cpu:
        return "falls back"
    if "step" not in passed:
        return "dies"
    return "runs" if "libraries" in passed else "partly"
