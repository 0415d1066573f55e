from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bagwise.data.splits import make_folds
from bagwise.learners.trees.boosting import Stopping, fit_boosting
from bagwise.predictors.trees import sum_trees

X = np.column_stack([np.random.default_rng(0).normal(size=600), np.arange(600) % 5])


def trees(y):
    options = {"categorical": np.array([False, True]), "stopping": Stopping(5)}
    return fit_boosting(X, y, None, make_folds(600), **options).predictor


def test_sums_equal_their_parts():
    first, second = trees(X[:, 0] + X[:, 1] % 2), trees(X[:, 1] % 3)
    expected = 2 * first.predict(X) - second.predict(X)
    assert_allclose(sum_trees([first, second], [2, -1]).predict(np.tile(X, (40, 1)), 2)[-600:], expected)


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("features", lambda a: a + 2),
        ("children", np.zeros_like),
        ("children", lambda a: a - 10**6),
        ("roots", lambda a: a + 10**6),
        ("outputs", lambda a: a + 1),
        ("thresholds", lambda a: a * np.nan),
        ("set_bits", lambda a: a[:1]),
        ("leaves", lambda a: a[:1]),
        ("rules", lambda a: a[:1]),
    ],
)
def test_trees_that_would_read_out_of_bounds_are_refused(field, damage):
    sound = trees(X[:, 1] % 2)
    with pytest.raises(ValueError, match="inconsistent"):
        replace(sound, **{field: damage(getattr(sound, field))})
