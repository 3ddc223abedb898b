"""One broken set-up: its plan as printed, the project's own sync, real JAX, and a second check."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tests.rig.environments import Environment, uv
from tests.rig.host import CACHE, program
from tests.rig.node import Node

from ..oracle import SetUp, run_jax
from ..stacks import CUPTI
from .admin import ASKS, afterwards

_RANKS = {"dies": 0, "falls back": 0, "partly": 1, "runs": 2}
LMOD = "/usr/share/lmod/lmod/init/bash"
# What the installers need to reach their indexes and caches from a shell that starts empty.
_INHERITED = ("UV_", "PIP_", "SSL_", "REQUESTS_", "CONDA_SSL", "MAMBA_ROOT", "HTTP_", "HTTPS_", "NO_PROXY")
_SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL", "HOME", "BASH_ENV")


@dataclass(frozen=True)
class Broken:
    """A set-up whose environment is the trial's own, to change."""

    name: str
    made: SetUp
    directory: Path  # where the user works
    sync: str = ""  # the project's own command, which undoes a change made behind its back
    imports: Sequence[str] = ()  # that the job needs besides JAX
    # The stand-in for the new packages, once the admin has done what this text asks.
    node_for: Callable[[Environment, str], Node] | None = None


@dataclass(frozen=True)
class Trial:
    name: str
    before: str
    alone: str  # after the commands
    after: str  # after the admin's part too
    plan: str
    second_plan: str
    log: str
    status: int = 0  # of the plan and the sync

    @property
    def is_worse(self) -> bool:
        return min(_RANKS[self.alone], _RANKS[self.after]) < _RANKS[self.before]

    @property
    def is_settled(self) -> bool:
        return not has_commands(self.second_plan)

    @property
    def has_commands(self) -> bool:
        return has_commands(self.plan)

    @property
    def is_repaired(self) -> bool:
        return self.after == "runs" and not self.status


def has_commands(plan: str) -> bool:
    return any(not line.startswith("#") for line in plan.splitlines())


def in_shell(script: str, env: Mapping[str, str], directory: Path) -> tuple[dict[str, str], str, int]:
    """As on a login node, which has a network and no GPU. Gives the variables that it leaves, its output and status."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    own = {name: value for name, value in os.environ.items() if name.upper().startswith(_INHERITED)}
    own |= {
        "UV_CACHE_DIR": str(cache / "uv"),
        "PIP_CACHE_DIR": str(cache / "pip"),
        "HOME": str(directory.parent),
    }
    own |= {"POETRY_CACHE_DIR": str(CACHE / "poetry"), "PIXI_CACHE_DIR": str(CACHE / "pixi")}
    own |= {"UV_PYTHON_DOWNLOADS": "never", "PLAN": script}
    own.setdefault("MAMBA_ROOT_PREFIX", str(Path.home() / ".local/share/mamba"))
    modules = f". {LMOD}; " if "MODULEPATH" in env else ""
    command = ["/bin/bash", "-c", f'{modules}set -e; eval "$PLAN" >&2; /usr/bin/env -0']
    done = subprocess.run(command, env={**own, **env}, cwd=directory, capture_output=True, text=True)
    left = (
        dict(pair.split("=", 1) for pair in done.stdout.split("\0") if pair) if not done.returncode else env
    )
    kept = {name: value for name, value in left.items() if name not in own and name not in _SHELLS_OWN}
    return kept, done.stderr, done.returncode


def with_tools(env: Mapping[str, str], directory: Path, *tools: str) -> dict[str, str]:
    """The user's shell has these installers, and nothing else of the machine that runs the proof."""
    (directory / ".bin").mkdir(exist_ok=True)
    for tool in tools:
        (directory / ".bin" / tool).unlink(missing_ok=True)
        (directory / ".bin" / tool).symlink_to(program(tool))
    return {**env, "PATH": f"{env.get('PATH', '/usr/bin:/bin')}:{directory}/.bin"}


def report_on(made: SetUp, directory: Path) -> dict[str, Any]:
    command = [
        sys.executable,
        "-m",
        "preflight",
        "--python",
        made.install,
        "--timeout",
        "300",
        "--format",
        "json",
    ]
    report: dict[str, Any] = made.node.run(command, env=made.env, cwd=directory).report
    if report["internal_errors"]:
        raise RuntimeError(report["internal_errors"][0])
    return report


def outcome(made: SetUp, imports: Sequence[str]) -> tuple[str, str]:
    run = run_jax(made)
    if run.outcome == "runs" and imports:
        code = f"import {', '.join(imports)}"
        tried = made.node.run([made.install, "-c", code], env={**made.env, "JAX_PLATFORMS": "cpu"})
        return "partly" if tried.returncode else "runs", tried.stderr
    return run.outcome, run.log


def run_trial(broken: Broken) -> Trial:
    """The commands first. Only where JAX still fails does the admin do what the comments ask."""
    plan = report_on(broken.made, broken.directory)["plan"]
    before, log = outcome(broken.made, broken.imports)
    trial, made = Trial(broken.name, before, before, before, plan, plan, log), broken.made
    if trial.has_commands:
        trial, made = _after(plan, "", trial, broken)
        trial = replace(trial, alone=trial.after)
    if trial.after != "runs" and not trial.status and broken.node_for and ASKS.search(plan):
        trial, _ = _after(afterwards(plan), plan, trial, replace(broken, made=made))
    return trial


def _after(script: str, asked: str, trial: Trial, broken: Broken) -> tuple[Trial, SetUp]:
    made, directory = broken.made, broken.directory
    env, log, status = in_shell(f"{script}\n{broken.sync}", made.env, directory)
    is_new = env.get("VIRTUAL_ENV") != made.env.get("VIRTUAL_ENV")
    made = replace(made, env=env, install=Environment(Path(env["VIRTUAL_ENV"])) if is_new else made.install)
    made = replace(made, node=broken.node_for(made.install, asked)) if broken.node_for else made
    second = report_on(made, directory)["plan"]
    if any(made.install.site_packages.glob("jax_cuda13_plugin")):
        uv("pip", "install", "--python", made.install, "--no-deps", CUPTI)  # for the stand-in alone
    after, said = outcome(made, broken.imports)
    return replace(
        trial, after=after, second_plan=second, log=log if status else log + said, status=status
    ), made
