"""The quick part of scripts/prove_plans.py."""

import tempfile
from functools import partial
from pathlib import Path

import pytest

from scripts.proof.amd import AMD
from scripts.proof.faults import FAULTS
from scripts.proof.plans.copies import own_copy
from scripts.proof.plans.projects import PROJECTS
from scripts.proof.plans.trial import run_trial
from tests.rig import Rig
from tests.rig.host import CACHE

pytestmark = pytest.mark.heavy
COPIED = (
    "0.12.1: the nvcc wheel uninstalled",
    "0.4.28: ptxas dies of SIGSEGV",
    "0.5.0 ROCm 6: no plugin, and /opt/rocm off the path",
)
FOR_THE_ADMIN = ("0.6.2: no libcuda", "0.5.0 ROCm 6: no hipBLASLt")
MAKERS = {project.name: project.made for project in PROJECTS if project.quick}
MAKERS |= {
    scenario.name: partial(own_copy, scenario)
    for scenario in (*FAULTS, *AMD)
    if scenario.name in (*COPIED, *FOR_THE_ADMIN)
}


@pytest.mark.parametrize("name", MAKERS)
def test_jax_runs_after_the_plan_and_nothing_is_left_to_plan(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="plan-", dir=CACHE) as directory:
        (work := Path(directory, "work")).mkdir()
        trial = run_trial(MAKERS[name](Rig(Path(directory)), work))
    assert (trial.before != "runs", trial.is_repaired, trial.is_settled) == (True, True, True), trial
    assert (trial.alone != "runs") == (name in FOR_THE_ADMIN), trial
