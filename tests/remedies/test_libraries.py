"""flax, optax and the like against JAX's releases."""

import pytest

from preflight.matrix.jax_libraries import JaxLibrary
from preflight.model.snapshot.environment import JAX_LIBRARIES
from tests.builders import MATRIX, jax, nvidia, severities
from tests.remedies.planning import RTX_5090, commands, planned

RULE = "dependents.incompatible"


def test_the_table_has_the_libraries_that_the_probe_lists():
    assert {row.name for row in MATRIX.rows(JaxLibrary)} == set(JAX_LIBRARIES)


@pytest.mark.parametrize(
    ("release", "library", "expected"),
    [
        ("0.6.2", "dm-haiku==0.0.13", "warning"),
        ("0.5.3", "dm-haiku==0.0.13", None),
        ("0.6.2", "dm-haiku==0.0.14", None),
        ("0.6.2", "dm-haiku==99.0", None),
        ("0.12.2", "flax==0.12.12", "warning"),
        ("0.12.1", "flax==0.12.12", None),
        ("0.9.2", "flax==0.12.0", "warning"),
        ("0.7.0", "orbax-checkpoint==0.6.4", "warning"),
    ],
)
def test_a_pair_that_cannot_import_is_a_warning(release, library, expected):
    assert severities(planned(nvidia(), *jax(release), library)).get(RULE) == expected


def test_the_library_moves_and_jax_stays():
    report = planned(nvidia(), *jax("0.6.2"), "dm-haiku==0.0.13")
    assert (commands(report), report.remaining) == (["install jax==0.6.2 dm-haiku==0.0.14"], ())


def test_a_library_that_nothing_suits_blocks_no_other_fix():
    report = planned(nvidia(), *jax("0.10.2", None), "tensorflow-probability==0.25.0")
    assert (commands(report), report.remaining) == (["install jax[cuda13]==0.10.2"], (RULE,))


def test_no_move_of_jax_leaves_a_library_that_cannot_import():
    report = planned(nvidia(RTX_5090), *jax("0.4.28"), "flax==0.8.2", python="3.11.1")
    assert "jax[cuda12]==0.4.33" in commands(report)[-1]
    assert "flax==" in commands(report)[-1]
    assert RULE not in report.remaining
