"""Libraries that use JAX, against the installed release."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.analysis.case import Case
from preflight.analysis.subjects import version_of
from preflight.model.report.finding import Finding, Need
from preflight.model.snapshot.environment import JAX_LIBRARIES
from preflight.rules.preconditions import JAXLIB
from preflight.rules.rule import found, rule
from preflight.text import comment

_NNX = "programs that use flax.nnx, and perhaps other parts of flax"


@rule("dependents.incompatible", "package-mismatch", about="any", requires=JAXLIB)
def incompatible(case: Case) -> Iterator[Finding]:
    """A release of flax, optax or a similar library fails with this JAX, at its import or its first use.

    These libraries set no upper bound on JAX, so an installer accepts the pair. The `jax_libraries` table has what
    their real wheels did. JAX itself runs, so it is a warning.
    """
    jax = case.environment.version_of("jax")
    installed = {name: version for name in JAX_LIBRARIES if (version := case.environment.version_of(name))}
    if not (jax and installed) or "dev" in jax:  # a nightly precedes the release whose number it has
        return
    from preflight.matrix.jax_libraries import JaxLibrary, nearest_release

    for name, version in installed.items():
        row = case.matrix.first(JaxLibrary, name=name, version=version)
        if not row or not (error := row.error_with(jax)):
            continue
        other = nearest_release(case.matrix, row, jax, version_of(case, "python"))
        outside = f"a JAX that is not {' or '.join(row.fails_with)}"
        yield found(
            "warning",
            f"{name} {version} does not work with JAX {jax}",
            seen=f"its wheel, tried with such a JAX, gave {error}",
            needed=f"{name} {other.version}, or {outside}" if other else f"another {name}, or {outside}",
            fix="" if other else comment(f"If the job uses {name}, get a build of it for this JAX."),
            needs=[Need("install", f"{name}=={other.version}")] if other else [],
            affects=_NNX if error.endswith("flax.nnx") else f"programs that use {name} with JAX",
            sources=[row.source],
        )
