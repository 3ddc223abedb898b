"""The broken set-ups of the proof, in environments that a plan may change."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.rig.environments import Environment, variant
from tests.rig.host import call, interpreter, program
from tests.rig.machines import Rig
from tests.rig.mounts import Entry, write
from tests.rig.node import Node

from ..oracle import SetUp, set_up
from ..scenario import Scenario
from .admin import repaired
from .rocm import with_symbols_for
from .trial import Broken, with_tools


def own_copy(scenario: Scenario, rig: Rig, directory: Path) -> Broken:
    """The proof lays damaged files over a shared environment. Here the copy's files are damaged for real."""
    made = set_up(scenario, rig)
    shared, prefix = made.install, directory / "env"
    if (shared.prefix / "conda-meta").exists():
        micromamba = program("micromamba")
        (directory / "packages.txt").write_text(
            call(micromamba, "env", "export", "-p", shared.prefix, "--explicit")
        )
        call(micromamba, "create", "-y", "-q", "-p", prefix, "--file", directory / "packages.txt")
        own = Environment(prefix)
    else:
        own = variant(shared, into=prefix)
    for name, content in scenario.files(made.stack).items():
        path = Path(os.path.normpath(name))
        if path.is_relative_to(shared.prefix) and not any(text in name for text in scenario.without):
            _damage(own.prefix / path.relative_to(shared.prefix), content)
    env = {name: value.replace(str(shared.prefix), str(prefix)) for name, value in made.env.items()}
    env = with_tools(env, directory, "uv", "micromamba")
    for version in ("3.11", "3.12"):  # in place of those that uv would download
        (directory / f".bin/python{version}").symlink_to(interpreter(version))
    node_for = partial(_node_for, made, rig)
    return Broken(scenario.name, replace(made, install=own, env=env), directory, node_for=node_for)


def _node_for(made: SetUp, rig: Rig, install: Environment, asked: str) -> Node:
    scenario = with_symbols_for(install, made.scenario, made.stack)
    scenario = repaired(scenario, asked, made.stack, install) if asked else scenario
    return made.node if scenario is made.scenario else set_up(scenario, rig).node


def _damage(path: Path, content: Entry) -> None:
    if path.is_dir():
        call("rm", "-r", path)
    path.unlink(missing_ok=True)  # a hard link
    write(path, content)
