import numpy as np
import pytest

from bagwise import Counts, DataRepairWarning, PropertyRegressor, Repeats
from bagwise.data.copies import find_copies


def n_copies(x, y):
    return find_copies(x[:, None], y * 1.0).dropped.sum()


@pytest.mark.parametrize("n_places", [5, 300, 10**9])
@pytest.mark.parametrize("times", [2, 3])
def test_a_table_copied_whole_is_collapsed(n_places, times):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, n_places, 1000) / 1.0, rng.normal(size=1000)

    assert n_copies(np.tile(x, times), np.tile(y, times)) == 1000 * (times - 1)


@pytest.mark.parametrize(("n_places", "digits"), [(300, 9), (10**9, 9), (10**9, 0)])
def test_some_copied_rows_are_collapsed(n_places, digits):
    rng, rows = np.random.default_rng(0), np.r_[:1000, :100]
    x, y = rng.integers(0, n_places, 1000) / 1.0, rng.normal(size=1000).round(digits)

    assert n_copies(x[rows], y[rows]) == 100


def heaped(rng, x):
    wages = np.exp(rng.normal(2.5 + x / 300, 0.5))
    return np.where(rng.random(len(x)) < 0.6, (wages * 2).round() / 2, wages)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, x: rng.poisson(1 + x / 10),
        lambda rng, x: rng.normal(x, 0.3).round(),
        lambda rng, x: rng.normal(x / 50).round(2),
        lambda rng, x: rng.exponential(size=len(x)) * (rng.random(len(x)) < 0.2),
        heaped,
    ],
)
@pytest.mark.parametrize("size", [2, 20])
def test_labels_that_truly_repeat_are_kept(draw, size):
    x = np.repeat(np.linspace(0, 300, 4000 // size), size)

    assert n_copies(x, draw(np.random.default_rng(0), x)) == 0


def test_copies_change_no_prediction():
    rng = np.random.default_rng(0)
    X, y = rng.random((500, 2)), rng.normal(size=500)
    once = PropertyRegressor().fit(X, y)
    with pytest.warns(DataRepairWarning, match="500 of 1,000 rows as copies.*row 500 repeats row 0"):
        twice = PropertyRegressor().fit(np.tile(X, (2, 1)), np.tile(y, 2))

    np.testing.assert_allclose(twice.predict(X), once.predict(X), rtol=1e-6)
    assert "500 copied labels dropped" in str(twice.diagnostics_)


@pytest.mark.parametrize("form", ["repeats", "counts", "shuffled rows", "mostly"])
def test_labels_asked_for_on_disagreement_do_not_bias_agreement(form):
    rng = np.random.default_rng(0)
    X, labels = rng.random((2500, 1)), (rng.random((2500, 3)) < 0.276) * 1.0
    labels[(labels[:, 0] == labels[:, 1]) & (rng.random(2500) < (0.85 if form == "mostly" else 1)), 2] = (
        np.nan
    )
    rows, columns = rng.permutation(np.argwhere(~np.isnan(labels))).T
    data = {
        "counts": (X, Counts(np.column_stack([(labels == k).sum(axis=1) for k in (0, 1)]))),
        "shuffled rows": (X[rows], labels[rows, columns]),
    }.get(form, (X, Repeats(labels)))

    model = PropertyRegressor("agreement").fit(*data)

    assert model.predict(X).mean() == pytest.approx(0.6, abs=0.025)
    assert model.diagnostics_.first_round_only


def test_uneven_counts_that_follow_no_disagreement_are_all_used():
    rng = np.random.default_rng(0)
    labels = [rng.normal(size=size) for size in rng.integers(1, 7, 600)]

    assert not PropertyRegressor().fit(rng.random((600, 1)), Repeats(labels)).diagnostics_.first_round_only
