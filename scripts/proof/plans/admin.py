"""The admin of a stand-in node, who does what a plan's comments ask and knows nothing else of the fault."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from preflight.matrix import Matrix
from preflight.matrix.drivers import cuda_of_driver
from tests.rig.environments import Environment

from ..scenario import Scenario
from .rocm import rocm_for, rocm_root

ASKS = re.compile("For the admin|As root|end what holds")
# What a plan asks, and the option of the rig's node that this sets.
_REPAIRS: Mapping[str, Mapping[str, Any]] = {
    "As root: .*modprobe nvidia": {"module": True},
    "Install the driver's compute libraries": {"libraries": True},
    "As root: udevadm trigger": {"missing": ()},
    "As root: usermod -aG render": {"unreadable": ()},
}


def afterwards(plan: str) -> str:
    """What the plan tells its user to do once the admin is done."""
    lines = re.findall(r"^#   After that: (.*)", plan, re.MULTILINE)
    for root in re.findall(r"Then put (\S+)/lib on LD_LIBRARY_PATH, and set ROCM_PATH", plan):
        lines.append(
            f"export ROCM_PATH={root} LD_LIBRARY_PATH={root}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
        )
    return "\n".join(lines)


def repaired(scenario: Scenario, plan: str, stack: Environment, install: Environment) -> Scenario:
    """`stack` is the environment as it was, and `install` as the plan left it."""
    node = dict(scenario.node)
    for words, options in _REPAIRS.items():
        node |= options if re.search(words, plan) else {}
    if "end what holds this one" in plan:
        node["gpus"] = [gpu(used=0, pid=0) for gpu in node["gpus"]]
    if asked := re.search(r"until it has NVIDIA driver (\S+)", plan):
        node |= {"driver": asked[1], "cuda": cuda_of_driver(Matrix(), asked[1])}
    whole = scenario.files(stack)
    files = {
        path: entry for path, entry in whole.items() if not any(text in path for text in scenario.without)
    }
    for root in re.findall(r"For the admin: complete ROCm \S+ in (\S+)\. ", plan):
        files |= {path: entry for path, entry in whole.items() if path.startswith(f"{root}/")}
    new = re.findall(r"For the admin: install ROCm (\S+) in (\S+)\. ", plan)
    new += [(release, rocm_root(files)) for release in re.findall(r"until it has ROCm (\S+)\.", plan)]
    for release, root in new:
        files = {path: entry for path, entry in files.items() if not path.startswith(f"{root}/")}
        files |= rocm_for(install, release, root) or rocm_for(stack, release, root)  # if on PYTHONPATH still
    return replace(scenario, node=node, files=lambda _: files, without=())
