import numpy as np
import pytest

from bagwise import MeanVarianceRegressor
from bagwise.multiobs.targets import centers


@pytest.mark.slow
def test_neighbours_find_the_noise_under_a_rough_mean_and_no_second_mean_is_fitted(monkeypatch):
    monkeypatch.delattr(centers, "Splines")
    rng = np.random.default_rng(0)
    X, new = rng.random((2, 2000, 2))
    y = 10 * np.sin(150 * X[:, 0]) + np.sqrt(1 + 3 * X[:, 0]) * rng.normal(size=2000)

    table = MeanVarianceRegressor().fit(X, y).predict_table(new)

    assert np.abs(np.log(table["noise_std"] ** 2 / (1 + 3 * new[:, 0]))).mean() < 0.15
    assert table["std"].mean() > table["noise_std"].mean()
