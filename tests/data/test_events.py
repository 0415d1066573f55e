"""Events as of a cutoff."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bagwise
from bagwise import BagRegressor, DataRepairWarning, labeled_bags

ORDERS = {
    "id": ["a", "a", "a", "b", "c"],
    "day": [date(2024, 1, day) for day in (1, 8, 20, 5, 25)],
    "value": [1.0, 2.0, 4.0, 8.0, 16.0],
}
later_rows = pytest.mark.filterwarnings("ignore:Left out .* later than the cutoff")


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize(
    "moment", ["2024-01-10", date(2024, 1, 10), np.datetime64("2024-01-10"), pd.Timestamp(2024, 1, 10)]
)
def test_dates_become_ages_and_later_rows_are_counted(frame, moment):
    with pytest.warns(DataRepairWarning, match="2 of 5 rows.*1 of 3 bags"):
        bags, _ = labeled_bags(frame(ORDERS), "id", None, as_of=moment)
    assert (bags.ids.tolist(), bags.points.tolist()) == (["a", "b"], [[9, 1], [2, 2], [5, 8]])


@later_rows
@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_each_cutoff_of_an_id_makes_a_bag_and_later_dates_are_unknown(frame):
    orders = frame(ORDERS | {"paid": [day + timedelta(3) for day in ORDERS["day"]]})
    cutoffs = [datetime(2024, 1, day) for day in (21, 9, 9)]
    labels = frame({"id": ["a", "a", "b"], "cutoff": cutoffs, "y": [3.0, 2.0, 1.0]})
    with pytest.raises(ValueError, match="any of 'day', 'paid'"):
        labeled_bags(orders, "id", "y", labels=labels, as_of="cutoff")

    bags, y = labeled_bags(orders, "id", "y", labels=labels, as_of="cutoff", time="day")

    assert (y.tolist(), bags.sizes.tolist()) == ([2, 3, 1], [2, 3, 1])
    assert_array_equal(bags[0], [[8, 1, 5], [1, 2, np.nan]])
    assert bags.groups[0] == bags.groups[1] != bags.groups[2]


def shoppers(seed, start, n=150):
    """A year of purchases. The label is twice what was spent on wine in the 90 days before day 90 or 300."""
    rng = np.random.default_rng(seed)
    who = np.arange(n).repeat(rng.integers(30, 120, n))
    days, value, kind = (
        rng.uniform(0, 365, len(who)),
        rng.exponential(10, len(who)),
        rng.choice(["wine", "milk", "soap"], len(who)),
    )
    frame = pl.DataFrame(
        {
            "id": who,
            "time": np.datetime64("2024-01-01") + (days * 864e5).astype("timedelta64[ms]"),
            "kind": kind,
            "value": value,
        }
    )
    y = np.bincount(who, 2 * value * (kind == "wine") * (start < days) * (days <= start + 90))
    labels = pl.DataFrame({"id": range(n), "y": y})
    return labeled_bags(frame, "id", "y", labels=labels, as_of=date(2024, 1, 1) + timedelta(start + 90))


@later_rows
def test_totals_by_category_hold_at_a_later_cutoff_with_a_longer_history(tmp_path):
    (later, truth), path = shoppers(1, 210), tmp_path / "model"
    bagwise.save(BagRegressor(effort="low").fit(*shoppers(0, 0)), path)
    model = bagwise.load(path)

    assert model.score(later, truth) > 0.97
    assert_allclose([each.mean() for each in model.explain(later[:3])], model.predict(later[:3]), atol=1e-6)
    assert [len(each) for each in model.predict_points(later[:3])] == later.sizes[:3].tolist()
    with pytest.raises(ValueError, match="with as_of too"):
        model.predict([pl.DataFrame({"time": [date(2024, 1, 1)], "kind": ["wine"], "value": [1.0]})])
