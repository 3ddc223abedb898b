"""One pass over JAX's releases, newest first, that tries only the library releases whose limits are still open."""

from __future__ import annotations

import datetime
import io
import json
import os
import subprocess
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from wheel_matrix.index import Index, WheelFile, fetch
from wheel_matrix.table import Row

MODULES = {
    "chex": "chex",
    "optax": "optax",
    "orbax-checkpoint": "orbax.checkpoint",
    "flax": "flax",
    "dm-haiku": "haiku",
    "equinox": "equinox",
    "numpyro": "numpyro",
    "tensorflow-probability": "tensorflow_probability.substrates.jax",
    "transformer-engine": "transformer_engine.jax",
}
COMPILED = ("transformer-engine",)
SINCE = "2023-01-01"
_ONCE_NEEDED = (
    "nest-asyncio",
    "importlib-resources",
    "cached-property",
    "typeguard",
    "toolz",
    "packaging",
    "pydantic",
    "scipy",
)  # by old releases, by TransformerEngine, and by numpyro, which counts on JAX to bring SciPy
_RECORDED = ("jax", "jaxlib", *MODULES)
_WIDEST_GAP = 8  # releases between two with one outcome are taken to share it

Outcome = Sequence[str]  # imports, fails or unclear; and the error


@dataclass
class Library:
    """One release, and what was seen of it."""

    wheel: WheelFile
    directory: Path
    requires: list[Requirement]
    seen: dict[str, Outcome]  # by JAX release

    def having(self, outcome: str) -> list[Version]:
        return sorted(Version(jax) for jax, result in self.seen.items() if result[0] == outcome)

    def is_open(self, release: Row, *, floors: bool) -> bool:
        """Whether this JAX could move one of its limits."""
        jax, fails, imports = Version(release["version"]), self.having("fails"), self.having("imports")
        if str(jax) in self.seen or not all(
            r.specifier.contains(jax) for r in self.requires if r.name == "jax"
        ):
            return False
        if self.wheel.uploaded > release["date"] and imports and jax < imports[-1]:
            is_near = self.wheel.uploaded <= days_after(release["date"], 365)
            return floors and is_near and jax < imports[0] and not (fails and fails[0] < imports[0])
        later = [self.seen[other][0] for other in self.seen if Version(other) > jax]
        is_bounded = "fails" in later and any(
            max(imports, default=Version("0")) < other < jax for other in fails
        )
        return not ("imports" in later or later.count("unclear") > 1 or is_bounded)

    def row(self, dates: Mapping[str, str]) -> Row:
        imports, failing = self.having("imports"), self.having("fails")
        # Where it never imported, the dates tell a JAX that is too old from one that is too new.
        too_old = [
            v for v in failing if dates[str(v)] < self.wheel.uploaded and all(v < other for other in imports)
        ]
        too_old = too_old if imports or too_old != failing else []
        too_new = [v for v in failing if v not in too_old and all(v > other for other in imports)]
        bounds = {f"<={v}": v for v in too_old[-1:]}
        bounds |= {f"=={v}": v for v in failing if v not in (*too_old, *too_new)}
        bounds |= {f">={v}": v for v in too_new[:1]}
        return {
            "name": self.wheel.name,
            "version": str(self.wheel.version),
            "requires_python": self.wheel.requires_python,
            "requires": [f"{canonicalize_name(each.name)}{each.specifier}" for each in self.requires],
            "fails_with": {bound: self.seen[str(v)][1] for bound, v in bounds.items()},
            "imports_with": str(imports[-1]) if imports else None,
            "compiled": self.wheel.name in COMPILED,
            "source": self.wheel.filename,
        }


Attempt = Callable[[Library], Outcome]


def days_after(date: str, days: int) -> str:
    return (datetime.date.fromisoformat(date) + datetime.timedelta(days)).isoformat()


def seen_in(row: Row, newest: str) -> dict[str, Outcome]:
    """What a row of the table says was seen."""
    seen: dict[str, Outcome] = {row["imports_with"]: ("imports", "")} if row.get("imports_with") else {}
    for bound, error in row.get("fails_with", {}).items():
        releases = [bound[2:], newest] if bound.startswith(">=") else [bound[2:]]
        seen |= dict.fromkeys(releases, ("fails", error))
    return seen


def unpacked(index: Index, name: str, work: Path, seen: dict[str, dict[str, Outcome]]) -> Iterator[Library]:
    for version, wheel in {wheel.version: wheel for wheel in index.wheels(name)}.items():
        is_offered = not (wheel.yanked or version.is_prerelease) and any(
            version.release
        )  # 0.0.0 holds a name
        if wheel.machine != "any" or wheel.uploaded < SINCE or not is_offered:
            continue
        directory = work / f"{name}-{version}"
        if not directory.exists():
            zipfile.ZipFile(io.BytesIO(fetch(wheel.url, {}, expect=200) or b"")).extractall(directory)
        declared = map(Requirement, Distribution.at(next(directory.glob("*.dist-info"))).requires or ())
        requires = [r for r in declared if canonicalize_name(r.name) in _RECORDED and not r.marker]
        yield Library(wheel, directory, requires, seen.setdefault(directory.name, {}))


@contextmanager
def with_jax(release: Row, index: Index, work: Path) -> Iterator[Attempt]:
    """In an environment as it would have been installed a month after the release."""
    # Old libraries fail on a later Python for reasons of their own.
    python = (
        "3.11" if Requirement("python" + release["requires_python"]).specifier.contains("3.11") else "3.12"
    )
    prefix, uv = work / f"python{python}", ["uv", "--quiet"]
    # Anew, since uv keeps an installed package that is newer than the date.
    subprocess.run([*uv, "venv", "--clear", "--python", python, prefix], check=True)
    wanted = [f"jax=={release['version']}", f"jaxlib>={release['minimum_jaxlib']},<={release['version']}"]
    wanted += [*(name for name in MODULES if name not in COMPILED), *_ONCE_NEEDED]
    options = ["--exclude-newer", days_after(release["date"], 30), "--index-url", index.url]
    subprocess.run([*uv, "pip", "install", "--python", prefix, *options, *wanted], check=True)
    with (
        (work / "stderr.log").open("a") as log,
        subprocess.Popen(
            [prefix / "bin" / "python", Path(__file__).with_name("importer.py")],
            env={"JAX_PLATFORMS": "cpu", "PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as child,
    ):

        def attempt(library: Library) -> Outcome:
            assert child.stdin and child.stdout  # noqa: PT018
            request = {"directory": str(library.directory), "module": MODULES[library.wheel.name]}
            print(json.dumps(request), file=child.stdin, flush=True)
            answer = json.loads(child.stdout.readline())
            print(release["version"], library.directory.name, *answer.values(), flush=True)
            return answer["outcome"], answer["error"]

        yield attempt


def try_all(libraries: Sequence[Library], jax: str, attempt: Attempt) -> None:
    """The two ends, and then each half unless the ends are near and agree in outcome and error."""
    for library in (*libraries[:1], *libraries[-1:]):
        library.seen[jax] = library.seen.get(jax) or attempt(library)
    if len(libraries) < 3:
        return
    if len(libraries) <= _WIDEST_GAP + 2 and libraries[0].seen[jax] == libraries[-1].seen[jax]:
        for library in libraries:
            library.seen[jax] = libraries[0].seen[jax]
        return
    middle = len(libraries) // 2
    try_all(libraries[: middle + 1], jax, attempt)
    try_all(libraries[middle:], jax, attempt)
