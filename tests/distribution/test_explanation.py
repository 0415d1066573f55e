import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from bagwise import BagClassifier, BagRegressor, Bags, DistributionRidge
from bagwise.distribution.representations import points as encoding
from tests.literal import random_bags


def test_scores_recover_the_function_whose_mean_is_the_label():
    bags = random_bags([5, 20, 40] * 70, weighted=True)
    truth = np.sin(bags.points[:, 0]) + 0.5 * bags.points[:, 1]
    y = np.add.reduceat(truth * bags.weights, bags.offsets[:-1])
    model = BagRegressor().fit(bags, y)
    scores = np.concatenate(model.explain(bags))
    assert np.std(scores - truth) < 0.1 * truth.std()
    assert_allclose(np.add.reduceat(scores * bags.weights, bags.offsets[:-1]), model.predict(bags), atol=1e-9)


def test_a_bags_scores_depend_on_neither_order_nor_company(monkeypatch):
    bags = random_bags([12, 30] * 20)
    model = BagRegressor(effort="low").fit(bags, [bag[:, 0].std() for bag in bags])
    expected = model.explain(bags)
    monkeypatch.setattr(encoding, "_PART_CELLS", 100)
    reversed_scores = model.explain([bag[::-1] for bag in bags[:6]])
    assert_allclose(
        np.concatenate([s[::-1] for s in reversed_scores]), np.concatenate(expected[:6]), atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [BagClassifier(), DistributionRidge(solver="features")], ids=repr)
def test_the_profile_names_the_cells_that_mark_a_disease(model):
    rng, n = np.random.default_rng(0), 60 * 300
    patient = np.arange(n) // 300
    marked = rng.random(n) < 0.08 * (patient % 2)
    cells = pl.DataFrame(
        {
            "idle": rng.normal(size=n),
            "cd4": rng.normal(size=n) + 3 * marked,
            "cd8": rng.normal(size=n) - 3 * marked,
            "kind": np.where(marked, "blast", rng.choice(["blast", "b", "t", "nk"], n)),
        }
    )
    bags = Bags.from_rows(cells, patient)
    model.fit(bags, np.arange(60) % 2)
    table = model.profile(bags, share=0.03)
    contrast = dict(zip(table["column"], table["contrast"], strict=True))
    assert min(contrast["cd4"], -contrast["cd8"], contrast["kind = blast"]) > 0.4
    assert list(contrast)[-1] == "idle"
    assert model.column_importances(bags)["idle"] < 0.05
    if isinstance(model, BagClassifier):
        assert model.profile(bags, share=0.03, output=1) == table != model.profile(bags, share=0.03, output=0)
    scores = np.concatenate(model.explain(bags))
    assert np.median(scores[marked]) > np.quantile(scores[~marked], 0.97)


def test_importances_are_shares_of_variance_for_a_linear_model():
    bags = random_bags([10] * 300, d=3)
    model = DistributionRidge("linear").fit(bags, [bag.mean(axis=0) @ [1, 2, 0] for bag in bags])
    importances = model.column_importances(bags)
    assert list(importances) == ["x1", "x0", "x2"]
    assert_allclose(list(importances.values()), [0.8, 0.2, 0], atol=0.05)
