import numpy as np
import polars as pl
import pytest
from sklearn.base import clone, is_classifier

import bagwise
from bagwise import Bags, UnfamiliarDataWarning, scan_bags


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        bagwise.BagRegressor(effort="low"),
        bagwise.BagClassifier(effort="low"),
        bagwise.DistributionRidge(),
        bagwise.DistributionRidge(outer_kernel="exponential"),
        bagwise.MeanEmbedding(),
        bagwise.MeanVarianceRegressor(),
        bagwise.PropertyRegressor("std"),
    ],
    ids=repr,
)
def test_sizes_far_from_those_trained_on_are_in_the_one_warning(model):
    def bags(*sizes):
        return [np.linspace(-1, 1, n)[:, None] for n in sizes]

    rng = np.random.default_rng(0)
    y = np.arange(40) % 2 if is_classifier(model) else rng.normal(size=40)
    fitted = clone(model).fit([rng.normal(size=(n, 1)) for n in range(20, 60)], y)
    predict = getattr(fitted, "predict", None) or fitted.transform
    predict(bags(5, 236))
    unusual = {
        "far smaller .* 20 points or more.$": bags(30, 4),
        "far smaller": Bags(bags(30), weights=[[1000] + [1] * 29]),
        "far larger .* 59 points at most.$": scan_bags(pl.LazyFrame({"id": 0, "x": np.zeros(300)}), "id"),
        "far outside.*far smaller.*far larger": [*bags(300), [[1e3]]],
    }
    for message, X in unusual.items():
        with pytest.warns(UnfamiliarDataWarning, match=message) as caught:
            predict(X)
        assert len(caught) == 1


def test_the_bounds_of_a_sample_are_not_taken_for_the_sizes_of_the_bags():
    rng = np.random.default_rng(0)
    bags = Bags(rng.normal(size=(300, 3000, 1)))
    model = bagwise.DistributionRidge(kernel="linear", solver="features").fit(bags, rng.normal(size=300))
    assert model.encoder_.bag_sizes == (3000, 3000)
    model.column_importances(bags)
