"""A bag's dates count from its own latest, and the calendar only where it predicts later bags."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

from bagwise import (
    BagRegressor,
    Bags,
    DistributionRidge,
    MeanEmbedding,
    MeanVarianceRegressor,
    load,
    save,
    scan_bags,
)
from bagwise.distribution.representations.points import fair_sample, fit_bag_encoder
from bagwise.io.scan import shards
from tests.literal import statistics_of

START = pd.Timestamp("2022-01-03")


def dated(days):
    return START + pd.to_timedelta(np.round(np.asarray(days) * 86400), "s")


def orders(rng, ends, sizes=15, delays=3.0):
    """Each bag's orders in the 20 days before its end, and their deliveries."""
    owner = np.repeat(np.arange(len(ends)), sizes)
    days = ends[owner] - rng.uniform(0, 20, len(owner))
    late = np.broadcast_to(delays, len(ends))[owner] * rng.uniform(0.8, 1.2, len(owner))
    return pd.DataFrame(
        {
            "id": owner,
            "ordered": dated(days),
            "delivered": dated(days + late),
            "x": rng.normal(size=len(owner)),
        }
    )


def shifted(frame, weeks):
    shift = pd.to_timedelta(7 * np.asarray(weeks)[frame["id"]], "D")
    return frame.assign(ordered=frame["ordered"] + shift, delivered=frame["delivered"] + shift)


def bags_of(frame):
    return Bags.from_rows(frame, "id")


def encoder_for(bags, y):
    return fit_bag_encoder(fair_sample(bags, 0), True, y=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [BagRegressor(effort="low"), DistributionRidge(), MeanEmbedding(), MeanVarianceRegressor()],
    ids=repr,
)
def test_neither_a_shift_by_weeks_nor_the_other_bags_change_a_prediction(model):
    rng = np.random.default_rng(0)
    delays = rng.uniform(1, 9, 80)
    fitted = clone(model).fit(bags_of(orders(rng, rng.uniform(0, 300, 80), delays=delays)), delays)
    predict = getattr(fitted, "predict", None) or fitted.transform
    new = orders(rng, rng.uniform(0, 300, 20), rng.integers(8, 40, 20), delays[:20])

    expected = predict(bags_of(new))

    assert_allclose(predict(bags_of(shifted(new, rng.integers(-99, 999, 20)))), expected, atol=1e-9)
    assert_allclose(predict(bags_of(new)[[3]]), expected[[3]], atol=1e-5)
    if hasattr(fitted, "predict"):  # The time from order to delivery has survived.
        assert np.corrcoef(expected, delays[:20])[0, 1] > 0.85


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_aligned_dates_are_the_ages_that_pandas_gives(seed):
    rng = np.random.default_rng(seed)
    frame = orders(rng, rng.uniform(0, 300, 5), rng.integers(2, 9, 5))
    frame.loc[rng.random(len(frame)) < 0.3, "delivered"] = pd.NaT
    weights, signed = 1.0 * frame["id"].diff().ne(0) + (rng.random(len(frame)) < 0.5), dated(-np.arange(5))
    bags = Bags.from_rows(frame, "id", weights)
    bags.attach(covariates=pd.DataFrame({"signed": signed}))
    dates = frame[["ordered", "delivered"]]
    latest = dates[weights > 0].max(axis=1).groupby(frame["id"]).max()[frame["id"]].to_numpy()

    aligned = encoder_for(bags, None).align(bags.table(), warn=False)

    for j, column in ((0, dates["ordered"]), (1, dates["delivered"]), (3, signed[frame["id"]])):
        assert_allclose(aligned[:, j], (column - latest) / pd.Timedelta(1, "s"))


def test_samples_pieces_and_scans_keep_the_whole_bags_latest_date(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    rng = np.random.default_rng(0)
    features, _ = statistics_of(bags_of(orders(rng, rng.uniform(0, 300, 9), [30] * 8 + [3000])))
    frame = orders(rng, np.array([9.0, 500, 30]), [10_000, 40, 200])
    ages = frame["ordered"] - frame.groupby("id")["delivered"].transform("max")
    means = (ages / pd.Timedelta(1, "s")).groupby(frame["id"]).mean()
    bags, moved = bags_of(frame), pl.from_pandas(shifted(frame, [5, 0, 70]))

    rows = features.transform(bags)

    scaling = features.encoder.scaling
    assert_allclose(
        rows[:, 0] * features.statistics.scale[0] + features.statistics.center[0],
        (means - scaling.center[0]) * scaling.factor[0],
    )
    assert_allclose(features.transform(scan_bags(moved.sample(fraction=1, shuffle=True, seed=0), "id")), rows)
    assert_allclose(bags.sample(5).sample(2)[1:].latest_dates(), bags.latest_dates()[1:])


@pytest.mark.parametrize("as_covariate", [False, True])
def test_the_trend_is_used_where_there_is_one_and_only_there(as_covariate):
    rng = np.random.default_rng(0)
    ends, noise = rng.uniform(0, 400, 200), rng.normal(size=200)
    bags = bags_of(orders(rng, ends))
    if as_covariate:
        bags = Bags(rng.normal(size=(200, 5, 1)), covariates=pd.DataFrame({"day": dated(ends)}))
    assert not encoder_for(bags, None).uses_calendar
    assert not encoder_for(bags, noise).uses_calendar

    features, rows = statistics_of(bags, y=ends / 100 + 0.3 * noise)

    assert np.abs(np.corrcoef(ends, rows.T)[0, 1:]).max() > 0.99
    assert_allclose(features.transform(bags), rows)


@pytest.mark.parametrize("n_points", [2, 5, 20])
def test_bags_that_went_quiet_are_no_trend(n_points):
    rng = np.random.default_rng(0)
    left = rng.random(300) < 0.3
    frames = [pd.DataFrame({"when": dated(-rng.uniform(30 * gone, 90, n_points))}) for gone in left]
    assert not encoder_for(Bags(frames), left).uses_calendar


def test_the_season_is_kept_once_it_has_come_round_again():
    rng = np.random.default_rng(0)
    ends = np.sort(rng.uniform(0, 1460, 300))
    bags, y = bags_of(orders(rng, ends)), np.cos(2 * np.pi * ends / 365.25)
    assert DistributionRidge().fit(bags[:220], y[:220]).score(bags[220:], y[220:]) > 0.9


def test_a_saved_model_reads_dates_as_before(tmp_path):
    rng = np.random.default_rng(0)
    bags = bags_of(orders(rng, rng.uniform(0, 400, 30)))
    save(model := DistributionRidge().fit(bags, rng.normal(size=30)), tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(bags), model.predict(bags))


def test_importance_goes_to_the_column_that_matters_wherever_the_bags_lie_in_time():
    rng = np.random.default_rng(0)
    frame, y = orders(rng, rng.uniform(0, 400, 80)), rng.normal(size=80)
    bags = bags_of(frame.assign(x=frame["x"] + 2 * y[frame["id"]]))
    assert DistributionRidge().fit(bags, y).column_importances(bags)["x"] > 0.95
