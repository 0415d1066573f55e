import numpy as np
import pytest

from bagwise import PropertyRegressor, Repeats
from bagwise.multiobs.properties.derived import NAMED
from bagwise.properties import ExpectedMaximum, Statistic
from benchmarks import property_laws

GRID = np.linspace(0.05, 0.95, 30)
CLOSED_FORMS = property_laws.true_values(GRID)


def relative_error(wanted, x, rng):
    model = PropertyRegressor(wanted).fit(x[:, None], property_laws.draw_labels(wanted, x, rng))
    return property_laws.relative_error(model.predict(GRID[:, None]), CLOSED_FORMS[wanted])


def test_every_named_property_has_a_closed_form_here():
    assert set(NAMED) <= set(CLOSED_FORMS)


@pytest.mark.slow
@pytest.mark.parametrize("wanted", CLOSED_FORMS, ids=str)
def test_single_labels_give_the_closed_form(wanted):
    rng = np.random.default_rng(0)

    assert relative_error(wanted, rng.random(6000), rng) < (0.35 if wanted == "kurtosis" else 0.17)


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["variance", "skewness", "correlation", "diversity"])
def test_error_falls_as_replicates_grow(wanted):
    rng = np.random.default_rng(1)
    few = np.mean([relative_error(wanted, np.repeat(rng.random(40), 5), rng) for _ in range(3)])
    many = relative_error(wanted, np.repeat(rng.random(5000), 5), rng)

    assert many < min(0.1, few)


def test_expected_maximum_of_three_uniform_labels():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 1))
    model = PropertyRegressor(ExpectedMaximum(3)).fit(X, Repeats((1 + X) * rng.random((1500, 4))))

    np.testing.assert_allclose(model.predict([[0.2], [0.8]]), [0.9, 1.35], atol=0.03)


def test_a_new_property_is_one_small_class():
    class Range(Statistic):
        n_observations, ignores_shift = 3, True

        def target(self, labels):
            return np.ptp(labels, axis=1)

    rng = np.random.default_rng(0)
    X = rng.random((3000, 1))
    model = PropertyRegressor(Range()).fit(X, 9 * X[:, 0] + rng.normal(size=3000))

    np.testing.assert_allclose(model.predict([[0.5]]), 3 / np.sqrt(np.pi), rtol=0.06)
