"""Labels that a few points decide, and shapes in several columns."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score, roc_auc_score

import bagwise
from bagwise import BagClassifier, BagRegressor, Bags, scan_bags
from bagwise.distribution.representations.base import Zeros
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.io.scan import shards
from benchmarks import point_tasks as tasks

pytestmark = pytest.mark.filterwarnings("ignore::bagwise.UnfamiliarDataWarning")


def one_point():
    return tasks.tiles(20, d=24, distance=8, sizes=(40, 80), shares=(1e-3, 1e-3))


def as_frame(bags):
    return pl.DataFrame(bags.points, orient="row").with_columns(bag=np.arange(len(bags)).repeat(bags.sizes))


@pytest.mark.parametrize("marked", [0, 1])
def test_one_point_decides_either_class_and_is_pointed_to(marked, tmp_path):
    (bags, y, _), (new, truth, marks) = one_point()(60, 0), one_point()(100, 1)
    bagwise.save(BagClassifier().fit(bags, y == marked), tmp_path / "model")
    model, sign = bagwise.load(tmp_path / "model"), 2 * marked - 1

    assert roc_auc_score(truth == marked, model.predict_proba(new)[:, 1]) > 0.97
    assert model.score(new, truth == marked) > 0.9
    top = [np.argmax(sign * scores) for scores in model.explain(new)] + new.offsets[:-1]
    assert marks[top][truth == 1].mean() > 0.95
    chances = np.concatenate(model.predict_points(new))
    assert np.mean((chances[marks] > 0.5) == marked) > 0.85
    assert np.mean((chances[~marks] > 0.5) == marked) < 0.01


@pytest.mark.slow
def test_forty_bags_in_many_columns():
    draw = tasks.tiles(21, d=500, distance=11, sizes=(30, 60), shares=(0.03, 0.06))
    new, truth, _ = draw(60, 1)
    assert (
        roc_auc_score(truth, BagClassifier(effort="low").fit(*draw(40, 0)[:2]).predict_proba(new)[:, 1])
        > 0.97
    )


def test_each_class_has_a_kind_of_its_own_or_none():
    def draw(seed):
        rng, y = np.random.default_rng(seed), np.arange(120) % 3
        X = rng.normal(size=(120, 50, 16))
        X[:, 0] += 2 * np.array([np.zeros(16), np.ones(16), (-1) ** np.arange(16)])[y]
        return X, y

    model, (new, truth) = BagClassifier(effort="low").fit(*draw(0)), draw(1)

    assert model.score(new, truth) > 0.9
    assert_allclose(np.vstack(model.predict_points(new[:6])).sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_an_extreme_along_a_hidden_direction_is_not_taken_for_a_total(sign):
    draw = tasks.amounts("maximum", 22, d=6, sizes=(10, 60))
    (bags, y, _), (new, truth, heights) = draw(150, 0), draw(100, 1)

    model = BagRegressor().fit(bags, sign * y)

    assert model.totals_ is None
    assert model.score(new, sign * truth) > 0.95
    predicted = np.concatenate(model.predict_points(new))
    assert r2_score(sign * heights[heights > 0.5], predicted[heights > 0.5]) > 0.9


@pytest.mark.slow
def test_a_shape_in_three_columns_of_which_no_two_show_anything():
    draw = tasks.shape("turned parity", 23, d=6, size=100)
    new, truth, _ = draw(100, 1)
    assert BagRegressor().fit(*draw(150, 0)[:2]).score(new, truth) > 0.7


def test_a_rare_point_is_known_by_its_category_and_value_and_counts_only_with_weight():
    def draw(seed):
        rng, y = np.random.default_rng(seed), np.arange(80) % 2
        X, kind = rng.normal(size=(80, 40, 6)), rng.choice(["a", "b", "c"], (80, 40))
        # Every bag has a far point of each kind but one, and a weightless one of that kind.
        X[:, :3] += 3
        kind[:, :3], weights = ["a", "b", "c"], rng.uniform(0.5, 2, (80, 40))
        kind[y == 1, 0], weights[:, 2] = "c", 0
        kind[y == 0, 0] = "b"
        frame = as_frame(Bags(X)).with_columns(kind=kind.ravel(), w=weights.ravel())
        return Bags.from_rows(frame, "bag", "w"), y

    new, truth = draw(1)
    assert roc_auc_score(truth, BagClassifier().fit(*draw(0)).predict_proba(new)[:, 1]) > 0.97


def test_the_order_of_points_threads_and_scanning_change_nothing(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 30_000)
    (bags, y, _), new = one_point()(50, 0), Bags.from_rows(as_frame(one_point()(20, 1)[0]), "bag")
    frame = as_frame(bags)
    expected = BagClassifier(effort="low", n_jobs=1).fit(Bags.from_rows(frame, "bag"), y)

    with scan_bags(frame.sample(fraction=1, shuffle=True, seed=0), "bag") as scanned:
        model = BagClassifier(effort="low", n_jobs=2).fit(scanned, y)
        assert_allclose(
            model.predict_proba(scanned), expected.predict_proba(Bags.from_rows(frame, "bag")), atol=2e-3
        )

    assert expected.stacks_[0].deciding is not None
    assert_allclose(model.predict_proba(new), expected.predict_proba(new), atol=2e-3)


def test_nothing_is_learned_from_noise_in_many_columns():
    distances, kept = [], 0
    for rng in map(np.random.default_rng, range(4)):
        train, new = rng.normal(size=(2, 40, 30, 100))
        model = BagClassifier(effort="low").fit(Bags(train, sampled=False), np.arange(40) % 2)
        distances.append(np.abs(model.predict_proba(new)[:, 1] - 0.5).mean())
        kept += sum(each.predicts for each in model.stacks_[0].encoder.representations.values())
    assert np.mean(distances) < 0.05
    assert kept <= 1


def test_set_functions_that_the_blend_does_not_use_cost_nothing_and_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    link = rng.uniform(-0.8, 0.8, 150)
    points = rng.normal(size=(150, 30, 2))
    points[..., 1] = link[:, None] * points[..., 0] + np.sqrt(1 - link[:, None] ** 2) * points[..., 1]
    bags, y = Bags(points, sampled=False), link + rng.normal(0, 0.1, 150)
    model = BagRegressor(effort="low").fit(bags, y)
    learned = {name: each for name, each in model.stacks_[0].encoder.representations.items() if each.predicts}
    idle = {name for name in learned if not model.members_.get(name)}
    assert idle
    assert idle == {name for name, each in learned.items() if isinstance(each.pooling, Zeros)}
    monkeypatch.setattr(BagEncoder, "muted", lambda self, _: self)
    np.testing.assert_allclose(BagRegressor(effort="low").fit(bags, y).predict(bags), model.predict(bags))
