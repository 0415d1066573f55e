import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bagwise
from bagwise import MeanVarianceRegressor, Repeats
from bagwise.data.equality import row_hashes
from bagwise.multiobs.forecast.revisits import fit_revisits
from bagwise.multiobs.properties.label_sets import LabelSets


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def simulator(X, rng):
    """Too rough for 150 settings to show."""
    return np.sin(90 * X.sum(axis=1)) + 0.1 * rng.normal(size=len(X))


@pytest.mark.parametrize("wide", [False, True])
def test_new_and_visited_places_each_get_their_own_error(wide, tmp_path):
    rng = np.random.default_rng(0)
    sites, new = rng.random((150, 4)), rng.random((3000, 4))
    X = np.repeat(sites, 6, axis=0)
    y = simulator(X, rng)
    bagwise.save(
        MeanVarianceRegressor().fit(*(sites, Repeats(y.reshape(-1, 6))) if wide else (X, y)), tmp_path / "m"
    )
    model = bagwise.load(tmp_path / "m")

    assert coverage(model, new, simulator(new, rng)) == pytest.approx(0.9, abs=0.06)
    assert coverage(model, X, simulator(X, rng)) == pytest.approx(0.9, abs=0.04)
    stds = [model.predict_std(new), model.predict_std(sites), model.predict_noise_std(new)]
    assert_allclose([std.mean() for std in stds], [0.5**0.5, 0.1 * (7 / 6) ** 0.5, 0.1], rtol=0.12)


def test_predictions_match_the_posterior_of_a_random_effect():
    rng = np.random.default_rng(0)
    sizes = 1 + np.arange(900) % 4
    owners = np.repeat(np.arange(900), sizes)
    labels = rng.normal(0, 2, 900)[owners] + rng.normal(size=len(owners))
    sets = LabelSets(labels[:, None], owners, np.ones(len(owners)), 900)

    found = fit_revisits(np.zeros((900, 1)), sets, np.ones(len(owners)), 0, 1)[0]

    variances = 1 / (1 / 4 + sizes)
    assert_allclose(found.means, variances * np.bincount(owners, labels), rtol=0.06)
    assert_allclose(found.scales * found.calibration.spread, np.sqrt(1 + variances), rtol=0.06)


def test_a_few_categories_get_their_own_means_and_spreads():
    rng = np.random.default_rng(0)
    codes, means, stds = np.arange(600) % 3, np.array([0, 50, 10]), np.array([1, 3, 9])
    frame = pd.DataFrame({"kind": np.array(list("abc"))[codes]})
    mean, std = (
        MeanVarianceRegressor().fit(frame, rng.normal(means[codes], stds[codes])).predict(frame[:3], True)
    )
    assert_allclose((mean - means) / stds, 0, atol=0.2)
    assert_allclose(std, stds, rtol=0.2)


@pytest.mark.parametrize("decimals", [1, 9])
def test_copied_rows_do_not_shrink_the_intervals(decimals):
    rng = np.random.default_rng(0)
    X = rng.random((200, 2)).round(decimals)
    y, fresh = X[:, 0] + rng.normal(size=(2, 200))
    with pytest.warns(bagwise.DataRepairWarning, match="200 of 400 rows"):
        model = MeanVarianceRegressor().fit(np.r_[X, X], np.r_[y, y])
    assert coverage(model, X, fresh) > 0.82
    assert_array_equal(model.held_out_[:200], model.held_out_[200:])


def test_the_hash_that_model_files_hold_never_changes():
    def literal(row):
        mixed = 0
        for bits in np.array(row).view(np.uint64).tolist():
            mixed ^= bits
            for _ in range(2):
                mixed = (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 % 2**64
        return mixed

    expected = np.array([literal([1.5, 0.0, np.nan])], np.uint64)
    assert_array_equal(row_hashes(np.array([[1.5, -0.0, -np.nan]])), expected)
