"""The stand-in ROCm has only the symbols of one plugin, where a real one has all of its release."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from preflight.versions import matches, numbers
from tests.rig.environments import Environment, environment
from tests.rig.mounts import Entry
from tests.rig.rocm import rocm_files

from ..scenario import Scenario
from ..stacks import installed_pins

_VERSION = "/.info/version"


def rocm_root(files: Mapping[str, Entry]) -> str:
    return next((name.removesuffix(_VERSION) for name in files if name.endswith(_VERSION)), "")


def rocm_for(install: Environment, release: str, root: str) -> dict[str, Entry]:
    """That release with the symbols of this plugin; nothing where another major or a later release built it."""
    if len(pins := _plugin_pins(install)) != 2:
        return {}
    files = rocm_files(environment(*pins, deps=False), root)
    return files if matches(_release(files, root), f"=={numbers(release)[0]},<={release}") else {}


def with_symbols_for(install: Environment, scenario: Scenario, stack: Environment) -> Scenario:
    """A new plugin that this ROCm serves gets its symbols. What the set-up lacks stays missing."""
    files = scenario.files(stack)
    if not (root := rocm_root(files)) or _plugin_pins(install) == _plugin_pins(stack):
        return scenario
    new = rocm_for(install, _release(files, root), root)
    return replace(scenario, files=lambda _: {**files, **new, root + _VERSION: files[root + _VERSION]})


def _release(files: Mapping[str, Entry], root: str) -> str:
    return ".".join(Path(str(files[root + _VERSION])).read_text().split(".")[:2])


def _plugin_pins(install: Environment) -> list[str]:
    return installed_pins(install, "jax_rocm")[::-1]
