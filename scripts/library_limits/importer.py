"""Run by the JAX under test. It imports JAX once, and tries each library on standard input in a fork.

A request is a JSON line with `directory` and `module`. The answer is a JSON line with `outcome` and `error`.
"""

from __future__ import annotations

import ast
import importlib
import json
import os
import re
import signal
import sys
import traceback
import types
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

SECONDS = 300
NEEDS_BUILD = "transformer_engine.jax"  # its compiled part needs a GPU build
NNX = "flax.nnx"  # `import flax` leaves it out
# These import with a JAX on which they fail at a common call.
FIRST_USE = {
    "flax": "import flax.linen\njax.eval_shape(lambda x: flax.linen.Dense(2).init(jax.random.PRNGKey(0), x), X)",
    "haiku": "import haiku\nmodel = haiku.transform(lambda x: haiku.Linear(2)(x))\n"
    "jax.eval_shape(lambda x: model.init(jax.random.PRNGKey(0), x), X)",
    "optax": "import optax\nadam = optax.adamw(0.1)\n"
    "jax.eval_shape(lambda x: optax.apply_updates(x, adam.update(x, adam.init(x), x)[0]), X)\n"
    "getattr(optax, 'tree_map_params', print)(adam, lambda x: x, jax.eval_shape(adam.init, X))",
}


def import_library(directory: str, module: str) -> None:
    sys.path.insert(0, directory)
    jax = sys.modules["jax"]
    if module == NEEDS_BUILD:
        import_without_build(directory, module)
    else:
        dir(importlib.import_module(module))  # `dir` wakes tensorflow-probability's lazy loader
    exec(FIRST_USE.get(module, ""), {"jax": jax, "X": jax.ShapeDtypeStruct((2,), "f")})
    if module == "flax" and Path(directory, "flax/nnx").is_dir():
        importlib.import_module(NNX)


def import_without_build(directory: str, module: str) -> None:
    """Its import statements on JAX, then its modules, for as far as a mock of the compiled part carries them."""
    package = Path(directory, *module.split("."))
    for path in sorted(
        [package / "__init__.py", *package.glob("[!_]*.py"), *package.glob("cpp_extensions/*.py")]
    ):
        imports: list[ast.stmt] = [
            statement
            for statement in ast.parse(path.read_text()).body
            if isinstance(statement, ast.Import | ast.ImportFrom)
            and re.match(r"(from|import) jax(lib)?\b", ast.unparse(statement))
        ]
        exec(compile(ast.Module(imports, []), path, "exec"), {})
    top = package.parent.name
    for name in (top, f"{top}.common", module):  # their __init__ loads the compiled part
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(Path(directory, *name.split(".")))]
    vars(sys.modules[f"{top}.common"])["__getattr__"] = partial(mock_unless_module, package.parent / "common")
    sys.modules[f"{top}_jax"] = sys.modules[f"{top}.{top}_jax"] = MagicMock()
    try:
        importlib.import_module(f"{module}.flax")
    except Exception as error:
        lacks_name = isinstance(error, AttributeError | ImportError) or "unexpected keyword" in str(error)
        if lacks_name and top not in str(error) and is_about_jax(error, directory):
            raise
        print(f"{directory} stopped early: {error!r}", file=sys.stderr)


def mock_unless_module(package: Path, name: str) -> MagicMock:
    if name.startswith("__") or any(package.glob(f"{name}*")):
        raise AttributeError(name)
    return MagicMock()


def is_about_jax(error: Exception, directory: str) -> bool:
    """The library's own code used JAX, and JAX refused. Any other failure says nothing of this pair."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    files = [file for file in files if not file.startswith("<")]
    outside = [file for file in files if not re.search(r"site-packages/jax(lib)?/", file)]
    names_jax = re.search(
        r"(?i)\bjax(lib)?\b", f"{error} {type(getattr(error, 'obj', None))}".replace(directory, "")
    )
    return outside[-1].startswith(directory) and bool(names_jax or files[-1] != outside[-1])


def answer(directory: str, module: str) -> dict[str, str]:
    try:
        import_library(directory, module)
    except Exception as error:
        message = re.sub(r" \(/.*\)", "", str(error).partition("\n")[0])
        outcome = "fails" if is_about_jax(error, directory) else "unclear"
        frames = traceback.extract_tb(error.__traceback__)
        called = next((frame.name for frame in frames if frame.filename.startswith(directory)), "<module>")
        is_nnx = any(frame.filename.endswith("flax/nnx/__init__.py") for frame in frames)
        called = NNX if is_nnx else called
        where = "" if called.startswith(("<", "_")) else f", in {called}"
        return {"outcome": outcome, "error": f"{type(error).__name__}: {message}"[:160] + where}
    return {"outcome": "imports", "error": ""}


def main() -> None:
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # a library may print
    importlib.import_module("jax")
    for line in sys.stdin:
        if not os.fork():
            signal.alarm(SECONDS)
            print(json.dumps(answer(**json.loads(line))), file=answers)
            os._exit(0)
        if os.wait()[1]:
            print(json.dumps({"outcome": "unclear", "error": "the process died"}), file=answers)


if __name__ == "__main__":
    main()
