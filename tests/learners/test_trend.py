import numpy as np
import pytest

from bagwise.data.splits import forward_folds, make_folds
from bagwise.learners.trend import drifting_columns, earns_place

TIME = np.arange(400.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean", "least", "most"), [(0 * TIME, 0, 0.1), (TIME / 100, 0.9, 1), (3.0 * (TIME > 200), 0.9, 1)]
)
def test_the_calendar_earns_its_place_by_a_lasting_change_and_not_by_chance(mean, least, most):
    rng, folds = np.random.default_rng(0), forward_folds(TIME)
    found = [
        earns_place(rng.random((400, 2)), TIME[:, None], rng.normal(mean), np.ones(400), folds)
        for _ in range(20)
    ]
    assert least <= np.mean(found) <= most


def test_only_columns_that_leave_their_range_drift():
    X = np.column_stack([TIME, -TIME, TIME % 7, np.random.default_rng(0).random(400)])
    assert drifting_columns(X, forward_folds(TIME)).tolist() == [True, True, False, False]
    assert not drifting_columns(X, make_folds(400)).any()


def test_a_strong_effect_of_another_column_does_not_hide_a_trend():
    rng = np.random.default_rng(0)
    X = rng.random((400, 3))
    y = rng.normal(100 * X.sum(axis=1) + TIME / 100)
    assert earns_place(X, TIME[:, None], y, np.ones(400), forward_folds(TIME))
