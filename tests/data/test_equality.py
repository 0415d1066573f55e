import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bagwise.data.copies import find_copies
from bagwise.data.equality import equal_rows

EXPORTS = {
    "exact": lambda X: X,
    "single precision": lambda X: X.astype(np.float32),
    "six decimals": lambda X: X.round(6),
    "three decimals": lambda X: X.round(3),
    "five digits": lambda X: np.char.mod("%.5g", X).astype(float),
    "fifteen digits": lambda X: np.char.mod("%.15g", X).astype(float),
}


@pytest.mark.slow
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize(("n", "d"), [(20, 3), (1000, 1), (3000, 2), (40_000, 3), (200, 50)])
def test_an_exported_row_is_a_copy_of_its_original(export, n, d):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(n, d + 1)) * np.geomspace(1, 100, d + 1)
    table[0, 0] = np.nan
    both = np.vstack([table, export(table)])

    originals = find_copies(both[:, :-1], both[:, -1]).originals

    assert np.mean(originals == np.tile(np.arange(n), 2)) > 0.99


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.random((5000, 1)),
        lambda rng: rng.random((5000, 1)).round(4),
        lambda rng: rng.random((3000, 1)).round(6),
        lambda rng: np.arange(5000.0)[:, None] / 1000,
        lambda rng: rng.integers(0, 10**5, (5000, 2)) * 1.0,
        lambda rng: rng.random((2000, 2)).astype(np.float32),
        lambda rng: np.repeat(rng.random((500, 2)), 3, axis=0) + rng.normal(0, 1e-5, (1500, 2)),
    ],
)
def test_rows_that_are_only_near_stay_apart(make):
    X = make(np.random.default_rng(0))
    assert equal_rows(X).max() + 1 == len(np.unique(X, axis=0))


def test_codes_of_equal_items_with_a_rounded_label():
    y = np.random.default_rng(0).normal(size=50)
    copies = find_copies(np.tile(np.arange(50), 2), np.r_[y, y.round(4)])
    assert_array_equal(copies.dropped, np.arange(100) >= 50)
