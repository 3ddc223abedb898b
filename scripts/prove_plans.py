"""Run the plan of each broken set-up as printed, then the project's own sync, then real JAX on the stand-in driver.

Where JAX still fails, a stand-in admin does what the plan's comments ask. That is counted apart.

Needs what scripts/prove.py needs, and Poetry, pixi and Lmod. Run it as root: one set-up belongs to another user.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

if TYPE_CHECKING:
    from proof.plans.trial import Trial


def prove_lines(words: list[str]) -> int:
    from proof.plans.lines import objection, offered

    from preflight.matrix import Matrix

    lines = [line for line in offered(Matrix()) if any(word in str(line) for word in words or [""])]
    failures = 0
    with ThreadPoolExecutor(4) as pool:  # uv mostly waits for the index
        for line, why in zip(lines, pool.map(objection, lines), strict=True):
            print("FAILS " if why else "ok    ", line, why, flush=True)
            failures += bool(why)
    print(f"{len(lines) - failures} of {len(lines)} install lines resolve")
    return int(bool(failures))


def prove_plans(arguments: argparse.Namespace) -> int:
    from proof import amd, faults, generator, healthy
    from proof.plans.copies import own_copy
    from proof.plans.projects import PROJECTS
    from proof.plans.trial import run_trial

    from tests.rig.host import CACHE
    from tests.rig.machines import Rig

    listed = [*amd.AMD, *faults.FAULTS, *healthy.HEALTHY]
    scenarios = [each for each in listed if bool(each.cause) != arguments.healthy]
    makers = {} if arguments.healthy else {project.name: project.made for project in PROJECTS}
    if arguments.seed is not None:
        makers, scenarios = {}, [generator.draw(arguments.seed, index) for index in range(arguments.draws)]
    makers = {scenario.name: partial(own_copy, scenario) for scenario in scenarios} | makers
    trials, untried = [], 0
    for name in (name for name in makers if any(word in name for word in arguments.words or [""])):
        # Beside the caches, so that installs are hard links.
        with tempfile.TemporaryDirectory(prefix="plan-", dir=CACHE) as directory:
            (work := Path(directory, "work")).mkdir()
            try:
                trials.append(run_trial(makers[name](Rig(Path(directory)), work)))
            except Exception as error:  # one failed download must not end a run of an hour
                untried += 1
                print("ERROR ", f"{name}: {str(error)[-2000:]}", flush=True)
            else:
                show(trials[-1], arguments.verbose)
    return summed_up(trials, untried)


def summed_up(trials: list[Trial], untried: int) -> int:
    """Every set-up in which real JAX failed counts, whoever has to fix it, and so does one that could not be tried."""
    broken = [trial for trial in trials if trial.before != "runs"]
    repaired, total = sum(trial.is_repaired for trial in broken), len(broken) + untried
    alone = sum(trial.is_repaired and trial.alone == "runs" for trial in broken)
    worse, unsettled = sum(trial.is_worse for trial in trials), sum(not trial.is_settled for trial in trials)
    failed = sum(bool(trial.status) for trial in trials)
    print(f"{repaired} of {total} broken set-ups run afterwards")
    print(f"{alone} of those run by the commands alone, and {repaired - alone} once the admin has acted")
    print(f"{len(trials) - len(broken)} more ran before too; {untried} could not be tried")
    print(f"{worse} are worse than before; {unsettled} have more to plan; in {failed} a command failed")
    return int(bool(worse or unsettled or failed or repaired < 0.95 * total))


def show(trial: Trial, verbose: bool) -> None:
    is_good = trial.is_repaired and trial.is_settled
    label = "FAILS " if not is_good else "ok    " if trial.alone == "runs" else "admin "
    print(label, f"{trial.name}: {trial.before} -> {trial.after}", flush=True)
    notes = trial.plan.splitlines() if verbose or label != "ok    " else []
    if label == "FAILS ":
        notes += ["then:", *trial.second_plan.splitlines(), *trial.log.splitlines()[-16:]]
    print("".join(f"    {note[:400]}\n" for note in notes), end="", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="TEXT", help="only the set-ups whose name holds one of these"
    )
    parser.add_argument("--verbose", action="store_true", help="print every plan")
    parser.add_argument("--healthy", action="store_true", help="the proof's healthy set-ups instead")
    parser.add_argument("--seed", type=int, help="set-ups drawn at random instead, as by prove.py")
    parser.add_argument("--draws", type=int, default=50, help="how many (default: 50)")
    parser.add_argument("--lines", action="store_true", help="resolve every install line instead")
    arguments = parser.parse_args()
    return prove_lines(arguments.words) if arguments.lines else prove_plans(arguments)


if __name__ == "__main__":
    sys.exit(main())
