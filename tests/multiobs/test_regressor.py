import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bagwise import Bags, PropertyRegressor, Repeats, load, save
from bagwise.multiobs.scoring import row_losses

NOT_APPLICABLE = {
    "check_sample_weight_equivalence_on_dense_data": "a weight of 2 is not a second draw of the label",
    "check_sample_weight_equivalence_on_sparse_data": "sparse input is refused",
}


@pytest.mark.slow
@parametrize_with_checks([PropertyRegressor()], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def table(n=600, d=2):
    rng = np.random.default_rng(0)
    X = rng.random((n, d))
    return X, 3 * np.sin(9 * X.sum(axis=1)) + (0.5 + X[:, 0]) * rng.normal(size=n)


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["variance", "skewness", "agreement"])
def test_threads_pickling_and_saving_change_nothing(wanted, tmp_path):
    X, y = table()
    y = y > 0 if wanted == "agreement" else y
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda n: PropertyRegressor(wanted, n_jobs=n).fit(X, y), (1, 3))
    save(first, tmp_path / "model")

    for other in (second, pickle.loads(pickle.dumps(first)), load(tmp_path / "model")):
        assert_allclose(other.predict(X), first.predict(X), rtol=1e-9)


def test_the_order_of_rows_changes_nothing():
    X, y = table()
    order = np.argsort(y)

    assert_allclose(
        *(PropertyRegressor().fit(X[i], y[i]).predict(X) for i in (order, slice(None))), rtol=1e-4
    )


def test_grid_search_in_a_pipeline_prefers_the_model_that_follows_the_variance():
    rng = np.random.default_rng(0)
    X = rng.random((500, 1))
    pipeline = make_pipeline(StandardScaler(), PropertyRegressor())
    grid = {"propertyregressor__estimator": [DummyRegressor(), KNeighborsRegressor(1), None]}

    search = GridSearchCV(pipeline, grid, cv=2).fit(X, Repeats((0.2 + X) * rng.normal(size=(500, 4))))

    assert search.best_params_ == {"propertyregressor__estimator": None}


def test_score_is_minus_the_squared_error_against_replicate_variances():
    rng = np.random.default_rng(0)
    X, labels = rng.random((200, 1)), rng.normal(size=(200, 3))
    model = PropertyRegressor("std").fit(X, Repeats(labels))
    errors = (model.predict(X) ** 2 - labels.var(axis=1, ddof=1)) ** 2

    assert model.score(X, Repeats(labels)) == pytest.approx(-errors.mean())
    assert_allclose(row_losses(model, X, Repeats(labels))[0], errors)


def test_the_targets_of_score_do_not_depend_on_the_settings():
    X, y = table()
    one = DummyRegressor(strategy="constant", constant=1.0)
    models = [
        PropertyRegressor(estimator=one, sampler=name, center=False) for name in ("matching", "neighbors")
    ]

    assert models[0].fit(X, y).score(X, y) == models[1].fit(X[:99], y[:99]).score(X, y)


class Spy(GroupKFold):
    seen = None

    def split(self, X, y=None, groups=None):
        Spy.seen = groups
        return super().split(X, y, groups)


def test_groups_reach_the_inner_splits_under_cross_validation():
    X, y = table(120)
    with config_context(enable_metadata_routing=True):
        cross_val_score(
            PropertyRegressor(cv=Spy(2)), X, y, cv=GroupKFold(2), params={"groups": np.arange(120) // 10}
        )

    assert np.bincount(Spy.seen).tolist() == [10] * 6


def test_rows_of_one_group_never_lend_each_other_labels():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(300), 5)
    X = rng.random((300, 1))[groups] + 1e-6 * rng.random((1500, 1))
    y = rng.normal(size=300)[groups] + 0.1 * rng.normal(size=1500)

    assert PropertyRegressor().fit(X, y).predict(X).mean() < 0.05
    assert PropertyRegressor().fit(X, y, groups=groups).predict(X).mean() == pytest.approx(1, abs=0.25)


def test_a_forward_splitter_works():
    X, y = table(1500, 1)

    assert_allclose(PropertyRegressor(cv=TimeSeriesSplit(3)).fit(X, y).predict([[0.5]]), 1, rtol=0.15)


def test_weights_decide_whose_noise_counts():
    rng = np.random.default_rng(0)
    X, loud = rng.random((1000, 1)), np.arange(1000) % 2
    labels = Repeats((1 + 2 * loud[:, None]) * rng.normal(size=(1000, 3)))

    assert PropertyRegressor().fit(X, labels, 1 - loud).predict(X).mean() == pytest.approx(1, abs=0.12)
    assert PropertyRegressor().fit(X, labels, 1 + 2 * loud).predict(X).mean() == pytest.approx(7, abs=0.8)


def test_a_function_of_labels_works_with_any_regressor():
    X, y = table(3000, 1)
    model = PropertyRegressor(lambda a, b: abs(a - b), KNeighborsRegressor(400)).fit(X, y)

    assert_allclose(model.predict([[0.5]]), 2 / np.sqrt(np.pi), rtol=0.1)


def test_bags_in_and_a_property_out(tmp_path):
    rng = np.random.default_rng(0)
    spreads = rng.uniform(0.5, 2, 600)
    bags = Bags([rng.normal(rng.normal(), spread, (rng.integers(40, 80), 1)) for spread in spreads])
    y = np.array([3 * np.mean(bags[i]) for i in range(600)]) + spreads * rng.normal(size=600)
    model = PropertyRegressor("std").fit(bags, y)
    save(model, tmp_path / "model")

    assert np.abs(model.predict(bags) - spreads).mean() < 0.17
    assert_array_equal(load(tmp_path / "model").predict(bags), model.predict(bags))
    assert np.isfinite(cross_val_score(model, bags, y, cv=2)).all()
    with pytest.raises(ValueError, match="label of bag 3 is missing"):
        model.fit(bags, np.where(np.arange(600) == 3, np.nan, y))


def test_columns_are_matched_by_name():
    X, y = table(200)
    frame = pd.DataFrame(X, columns=["dose", "age"])
    model = PropertyRegressor().fit(frame, y)

    assert_array_equal(model.predict(frame[["age", "dose"]]), model.predict(frame))
    with pytest.raises(ValueError, match="missing: 'age'"):
        model.predict(frame[["dose"]])


def test_constant_labels_and_constant_columns_just_work():
    X, y = table(600)

    assert not PropertyRegressor().fit(X, np.full(600, 7.0)).predict(X).any()
    assert_allclose(PropertyRegressor("agreement").fit(X, ["a"] * 600).predict(X), 1)
    assert_allclose(PropertyRegressor().fit(0 * X, y).predict(0 * X), y.var(), rtol=0.1)


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, lambda y: np.where(y > 0, "a", "b"), "must be numbers.*'agreement'"),
        ({}, lambda y: np.where(np.arange(200) == 5, np.nan, y), "row 5 is missing"),
        ({}, lambda y: y[:-1], "199 entries for 200 rows"),
        ({}, lambda y: np.column_stack([y, y]), "Repeats"),
        ({"property": "agreement"}, lambda y: y, "continuous"),
        ({"property": "agreement"}, lambda y: y.round(1), "continuous"),
        ({"property": "agreement", "center": True}, lambda y: y > 0, "center=True would change"),
        ({"property": "coefficient_of_variation"}, lambda y: y, "mean, which comes near zero"),
        ({"property": "sharpe_ratio"}, lambda y: 0 * y, "they have none"),
        ({"property": "correlation"}, lambda y: y, "1 column.* takes 2"),
        ({"property": "spread"}, lambda y: y, "Unknown property 'spread'"),
        ({"sampler": "replicates"}, lambda y: y, "Use sampler='auto'"),
        ({"center": "yes"}, lambda y: y, "center must be"),
    ],
)
def test_misuse_names_its_cause(settings, labels, message):
    X, y = table(200)
    with pytest.raises(ValueError, match=message):
        PropertyRegressor(**settings).fit(X, labels(y))


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match=r"Too few rows.*Add rows"):
        PropertyRegressor("kurtosis").fit(*table(5))
