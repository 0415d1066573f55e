import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from bagwise import BagClassifier, Bags
from tests.literal import rmse


def shifted(n_bags, seed, share=0.5):
    """Bags of 8 points whose mean is ±0.3, and the true chance of the higher class."""
    rng = np.random.default_rng(seed)
    y = rng.random(n_bags) < share
    points = rng.normal(np.where(y, 0.3, -0.3)[:, None, None], 1, (n_bags, 8, 1))
    return Bags(points), y, expit(0.6 * points.sum(axis=(1, 2)) + np.log(share / (1 - share)))


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 0.15])
def test_probabilities_are_near_the_true_ones(share):
    (bags, y, _), (new, _, truth) = shifted(600, 0, share), shifted(500, 1, share)
    assert rmse(BagClassifier(effort="low").fit(bags, y).predict_proba(new)[:, 1], truth) < 0.06


def test_balanced_weights_give_the_probabilities_of_equal_classes():
    (bags, y, _), (new, _, truth) = shifted(600, 0, 0.15), shifted(500, 1)
    model = BagClassifier(class_weight="balanced", effort="low").fit(bags, y)
    assert rmse(model.predict_proba(new)[:, 1], truth) < 0.09


@pytest.mark.slow
@pytest.mark.parametrize("classes", [["b", "c", "a"], [10, -1, 3], [2.0, 0.0, 1.0]])
def test_several_classes_of_any_type(classes):
    rng, codes = np.random.default_rng(0), np.arange(90) % 3
    bags = Bags(rng.normal(size=(90, 60, 2)) * np.array([[1, 1], [2, 1], [1, 2]])[codes, None])
    y = np.array(classes)[codes]
    model = BagClassifier(effort="low").fit(bags[:60], y[:60])
    assert model.classes_.tolist() == sorted(classes)
    assert model.predict(bags[60:]).tolist() == y[60:].tolist()
    assert_allclose(
        [scores.mean(axis=0) for scores in model.explain(bags[:3])], model.predict_proba(bags[:3])
    )


@pytest.mark.slow
def test_noise_is_not_met_with_confidence():
    rng = np.random.default_rng(0)
    models = [BagClassifier().fit(rng.normal(size=(40, 3, 6)), np.arange(40) % 2) for _ in range(8)]
    new = rng.normal(size=(100, 3, 6))
    assert np.mean([rmse(model.predict_proba(new), 0.5) for model in models]) < 0.13


def test_a_class_of_one_bag_is_kept():
    bags, y, _ = shifted(30, 0)
    model = BagClassifier().fit(bags, np.r_[2, y[1:]])
    assert model.predict_proba(bags).shape == model.held_out_.shape == (30, 3)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 300, "one class, 'a'"),
        (np.linspace(0, 1, 300), "continuous"),
        (np.arange(300), "300 classes"),
        (["a", "b", np.nan] * 100, "bag 2 is missing"),
    ],
)
def test_unsuitable_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        BagClassifier().fit(np.zeros((300, 1, 1)), y)
