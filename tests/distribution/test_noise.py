"""Where nothing predicts the label, models say so. Bags are exact mixtures, which spares the ladder."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from bagwise import BagClassifier, BagRegressor, Bags, DistributionRidge


def noise(rng, n_bags):
    return Bags(rng.normal(size=(n_bags, 8, 6)), sampled=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "groups"),
    [
        (np.arange(40) % 2, None),
        (np.arange(45) % 3, None),
        (1 * (np.arange(49) % 7 == 0), None),
        (np.arange(60) // 6 % 2, np.arange(60) // 6),
    ],
    ids=["two", "three", "rare", "by group"],
)
def test_probabilities_stay_near_the_base_rates_and_rank_by_chance(y, groups):
    rng = np.random.default_rng(0)
    models = [BagClassifier(effort="low").fit(noise(rng, len(y)), y, groups=groups) for _ in range(12)]
    departures = np.array([model.predict_proba(noise(rng, 100)) for model in models]) - np.bincount(y) / len(
        y
    )
    assert np.mean(np.abs(departures) > 0.3) < 0.01
    assert 0.38 < np.mean([roc_auc_score(y == 1, model.held_out_[:, 1]) for model in models]) < 0.62
    assert np.mean([model.members_["constant"] for model in models]) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [DistributionRidge(), DistributionRidge(outer_kernel="gaussian"), BagRegressor(effort="low")],
    ids=repr,
)
@pytest.mark.parametrize(("n_bags", "n_fits"), [(24, 16), (150, 4)])
def test_errors_and_intervals_are_those_of_the_constant(model, n_bags, n_fits):
    rng, figures = np.random.default_rng(0), []
    for _ in range(n_fits):
        y, truth = rng.normal(size=n_bags), rng.normal(size=500)
        y = (y - y.mean()) / y.std(ddof=1)
        fitted = clone(model).fit(noise(rng, n_bags), y)
        table = fitted.predict_table(noise(rng, 500))
        covered = (table["lower"] <= truth) & (truth <= table["upper"])
        figures.append(
            [np.mean((fitted.held_out_ - y) ** 2), np.mean(table["prediction"] ** 2), covered.mean()]
        )
    held_out, spurious, coverage = np.mean(figures, axis=0)
    assert held_out > 0.93
    assert spurious < 0.12
    assert 0.88 < coverage < 0.96
