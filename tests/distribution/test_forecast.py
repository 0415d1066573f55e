import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from bagwise import BagRegressor, Bags, DistributionRidge
from tests.literal import mean_task

pytestmark = pytest.mark.parametrize("model", [DistributionRidge(), BagRegressor(effort="low")], ids=repr)


other_sizes = pytest.mark.filterwarnings("ignore:.*bags far:bagwise.UnfamiliarDataWarning")


def covered(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


def test_each_size_is_covered_and_small_bags_get_wider_intervals(model):
    (bags, y), (new, truth) = mean_task([3, 12, 100] * 200), mean_task([3, 12, 100] * 500, seed=1)
    table = clone(model).fit(bags, y).predict_table(new, coverage=0.9, above=2)
    ends = np.column_stack([table["lower"], table["upper"]])
    by_size = covered(ends, truth).reshape(-1, 3).mean(axis=0)
    # The ridge shrinks large bags as much as small ones, and what corrects that for them is coarse.
    assert 0.85 < by_size.min() <= by_size.max() < (0.98 if isinstance(model, DistributionRidge) else 0.95)
    widths = np.diff(ends).reshape(-1, 3).mean(axis=0)
    assert widths[0] > 2.5 * widths[2]
    assert_allclose(np.std((truth - table["prediction"]) / table["std"]), 1, atol=0.12)
    assert np.mean((table["probability_above"] - (truth > 2)) ** 2) < 0.08


@pytest.mark.slow
@other_sizes
@pytest.mark.parametrize(
    ("trained_on", "sizes"), [([200], [1, 2, 10]), ([3], [1]), ([3, 12, 100], [1, 1000])]
)
def test_bags_of_other_sizes_than_any_trained_on_are_covered(model, trained_on, sizes):
    fitted = clone(model).fit(*mean_task(np.resize(trained_on, 200)))
    for size in sizes:
        new, truth = mean_task([size] * (1000 if size < 1000 else 100), seed=1)
        assert 0.85 < covered(fitted.predict_interval(new), truth).mean() <= (0.95 if size < 1000 else 1)


@pytest.mark.slow
@other_sizes
def test_small_surveys_whose_weights_go_with_their_values_are_covered(model):
    rng = np.random.default_rng(0)

    def surveys(n_bags, size):
        spread, z = rng.uniform(1, 3, n_bags), rng.normal(size=(n_bags, size))
        points = spread[:, None, None] * (z[..., None] - 0.8)
        return Bags(points, list(np.exp(0.8 * z)), sampled=True), spread + rng.normal(0, 0.05, n_bags)

    fitted = clone(model).fit(*surveys(200, 200))
    for new, truth in (surveys(1000, size) for size in (1, 4, 10)):
        assert covered(fitted.predict_interval(new), truth).mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.slow
def test_unseen_groups_are_covered_only_when_groups_are_given(model):
    rng, groups = np.random.default_rng(0), np.arange(1500) // 10
    places, effects = rng.normal(size=(150, 1, 4)), rng.normal(size=150)
    bags, y = (
        Bags(places[groups] + rng.normal(0, 0.02, (1500, 3, 4))),
        effects[groups] + rng.normal(0, 0.1, 1500),
    )
    shares = [
        covered(
            clone(model).fit(bags[:500], y[:500], groups=given).predict_interval(bags[500:]), y[500:]
        ).mean()
        for given in (groups[:500], None)
    ]
    assert shares[0] > 0.8
    assert shares[1] < 0.7


def test_too_few_bags_for_the_coverage_is_said(model):
    bags, y = mean_task([20] * 12)
    fitted = clone(model).fit(bags, y)
    assert fitted.predict_interval(bags, 0.8).shape == (12, 2)
    with pytest.raises(ValueError, match="need 99 held-out bags, and there are 12"):
        fitted.predict_interval(bags, 0.99)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted.predict_interval(bags, 90)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*far from all training bags")
def test_far_outside_the_training_range_the_std_is_about_the_labels_own(model):
    bags, y = mean_task([200] * 80)
    fitted = clone(model).fit(bags, y)
    assert fitted.predict_std(bags).mean() < 0.15 * y.std()
    assert_allclose(fitted.predict_std([bag + np.array([8, 0]) for bag in bags[:5]]), y.std(), rtol=0.2)


@pytest.mark.slow
def test_noisy_and_quiet_bags_are_each_covered(model):
    rng, (bags, level) = np.random.default_rng(0), mean_task([50] * 2000)
    y, noisy = level + rng.normal(0, 1, 2000) * np.exp(level - level.mean()), level > np.median(level)
    hits = covered(clone(model).fit(bags[:600], y[:600]).predict_interval(bags[600:]), y[600:])
    assert_allclose([hits[noisy[600:]].mean(), hits[~noisy[600:]].mean()], 0.9, atol=0.05)
