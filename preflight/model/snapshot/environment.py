"""The environment: packages, toolkits, and what JAX would load and run. Nothing here depends on the node."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from preflight.model.fact import UNKNOWN, Fact, absent, known, unknown
from preflight.model.record import Record
from preflight.model.snapshot.compiler import Compiler
from preflight.model.snapshot.failure import ProbeFailure
from preflight.model.snapshot.flags import Flags
from preflight.model.snapshot.libraries import Library
from preflight.model.snapshot.manager import Manager

TENSORFLOW = ("tensorflow", "tensorflow-gpu", "tensorflow-rocm", "tf-nightly")  # its builds for GPUs
JAX_NEEDS = ("numpy", "scipy", "ml-dtypes", "opt-einsum")
_FOLLOWED = (
    "chex optax orbax-checkpoint flax dm-haiku equinox numpyro tensorflow-probability transformer-engine"
)
JAX_LIBRARIES = tuple(
    _FOLLOWED.split()
)  # those of the `jax_libraries` table, each after those that it requires


@lru_cache(maxsize=4096)
def canonical_name(name: str) -> str:
    return "-".join(filter(None, name.lower().replace("_", "-").replace(".", "-").split("-")))


class Interpreter(Record):
    version: str | None = None  # 3.12 or 3.12.1
    path: str | None = None
    prefix: str | None = None
    kind: Literal["venv", "conda", "system"] | None = None
    has_pip: bool | None = None


class Package(Record):
    name: str  # canonical
    version: str  # empty where only the name is known
    source: str = ""  # its metadata directory, or the file that listed it
    location: str | None = None  # the directory on the search path that holds it
    requires: tuple[str, ...] | None = None  # Requires-Dist lines; None where not read
    installer: str | None = None  # pip, uv, conda
    build: str | None = None  # conda's build string
    editable: bool = False
    built_in: Literal["cuda", "rocm"] | None = None  # jaxlib: the GPU kernels among its own files
    glibc: str | None = None  # the floor of its manylinux tag
    machine: str | None = None  # the CPU of that tag: x86_64
    python: str | None = None  # the one Python that its wheel is built for: 3.12
    missing: tuple[str, ...] = ()  # the first of its main files that RECORD lists and that cannot be read
    importable: bool = True  # False: so much is missing that its import fails
    noexec: bool = False  # its file system forbids mapping code


class Option(Record):
    """One of JAX's configuration options, which `import jax` reads from an environment variable."""

    kind: Literal["bool", "int", "float", "enum"]
    choices: tuple[str, ...] = ()


class Toolkit(Record):
    kind: Literal["cuda", "rocm"]
    root: str | None = None
    version: str | None = None
    via: str = ""  # the variable or place that led to it


class Unreadable(Record):
    path: str
    why: str
    package: str | None = None  # None for a directory, which may hold any package


class Stack(Record):
    """What one plugin would load and compile with."""

    libraries: Mapping[str, Library] = {}
    compiler: Compiler = Compiler()


class Project(Record):
    """The environment is not installed yet: it is what a project's file would install."""

    path: str
    resolved: bool = False  # its ranges were resolved by the matrix; a lock needs none of that
    extras_to_choose: tuple[str, ...] = ()  # only these bring JAX or its GPU support, and none was chosen
    conflict: str = ""  # why no installer could meet its requirements
    conditions: tuple[str, ...] = ()  # what was assumed; each reads on after "if"
    notes: tuple[str, ...] = ()


class Environment(Record):
    complete: bool = False  # True: a package that `packages` lacks is absent, not unknown
    python: Fact[Interpreter] = UNKNOWN
    search_path: tuple[str, ...] = ()
    # By canonical name: the JAX and GPU packages, what they require, and what requires them.
    packages: Mapping[str, Package] = {}
    leftovers: Mapping[str, Package] = {}  # plugin packages of which only the metadata is left
    unreadable: tuple[Unreadable, ...] = ()
    minimum_jaxlib: Fact[str] = UNKNOWN  # as the installed jax states it
    nvcc_is_namespace: Fact[bool] = UNKNOWN  # nvidia/cuda_nvcc has no __init__.py
    toolkits: Fact[tuple[Toolkit, ...]] = UNKNOWN
    libraries: Mapping[str, Library] = {}  # by `library_name`; `pjrt` and `plugin` are JAX's own
    compiler: Compiler = Compiler()
    rocm_stack: Stack | None = (
        None  # where a ROCm plugin lies beside the CUDA one, which the two above describe
    )
    options: Mapping[str, Option] = {}  # those that the job sets, by their variables
    tensorflow_loaded: bool = False  # in the process that the import hook checks
    flags: Flags = Flags()
    failures: tuple[ProbeFailure, ...] = ()
    project: Project | None = None
    manager: Manager | None = None  # read only for a plan, and for a snapshot that is saved
    # Read with `manager`: the other packages in JAX's directory, where that lies outside the environment.
    beside_jax: tuple[str, ...] | None = None

    def package(self, name: str) -> Fact[Package]:
        if found := self.packages.get(name):
            return known(found, found.source)
        if not self.complete:
            return unknown("the list of packages is not whole")
        for gap in self.unreadable:
            if gap.package in (None, name):
                return unknown(f"{gap.path}: {gap.why}")
        return absent("the list of packages")

    def version_of(self, name: str) -> str | None:
        found = self.packages.get(name)
        return (found.version or None) if found else None
