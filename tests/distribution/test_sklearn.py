"""The bag estimators in scikit-learn's machinery."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    RegressorMixin,
    TransformerMixin,
    clone,
    is_classifier,
)
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

from bagwise import BagClassifier, BagRegressor, Bags, DistributionRidge, MeanEmbedding
from bagwise.data.table import as_table
from tests.literal import spread_task


class OnRows(BaseEstimator):
    """Reads each row as a bag of one point, so that checks made for tables can run."""

    def __init__(self, estimator):
        self.estimator = estimator

    def _bags(self, X):
        table = as_table(X)
        if not len(table):
            return Bags([])
        return Bags.from_table(table, np.ones(len(table), int))

    def _fit(self, X, y, **options):
        self.estimator_ = clone(self.estimator).fit(self._bags(X), y, **options)
        for name in ("n_features_in_", "classes_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def _call(self, method, X):
        check_is_fitted(self)
        return getattr(self.estimator_, method)(self._bags(X))

    def __sklearn_tags__(self):
        tags = get_tags(self.estimator)
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags


class Supervised(OnRows):
    def fit(self, X, y, sample_weight=None):
        return self._fit(X, y, sample_weight=sample_weight)

    def predict(self, X):
        return self._call("predict", X)


class RowRegressor(RegressorMixin, Supervised):
    pass


class RowClassifier(ClassifierMixin, Supervised):
    def predict_proba(self, X):
        return self._call("predict_proba", X)


class RowTransformer(TransformerMixin, OnRows):
    __sklearn_tags__ = OnRows.__sklearn_tags__  # The mixin would reset those of the transformer.

    def fit(self, X, y=None):
        return self._fit(X, y)

    def transform(self, X):
        return self._call("transform", X)


def expected_failures(adapter):
    if isinstance(adapter, RowTransformer):
        return {}
    reason = "A weight is not a copy: validation would hold a bag out while training on its copy."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bagwise.UnfamiliarDataWarning")
@parametrize_with_checks(
    [
        RowTransformer(MeanEmbedding(n_components=16)),
        RowRegressor(DistributionRidge()),
        RowRegressor(DistributionRidge(outer_kernel="exponential", solver="features", n_components=128)),
        RowRegressor(BagRegressor(effort="low")),
        RowClassifier(BagClassifier(effort="low")),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


BAGS, Y = spread_task(45, 24)
MODELS = [DistributionRidge(), DistributionRidge(outer_kernel="exponential"), BagRegressor(), BagClassifier()]


def labels_for(model):
    return Y > 1.25 if is_classifier(model) else Y


def answers(model, bags):
    return model.predict_proba(bags) if is_classifier(model) else model.predict(bags)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.filterwarnings("ignore:.*bags far:bagwise.UnfamiliarDataWarning")
def test_threads_pickling_and_the_order_of_points_change_nothing(model):
    y, rng = labels_for(model), np.random.default_rng(0)
    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(lambda n: clone(model).set_params(n_jobs=n).fit(BAGS, y), [1, 2])
        expected, *others = pool.map(lambda m: answers(m, BAGS), [one, one, two])
    assert_allclose(others, [expected] * 2, atol=1e-8)
    assert_array_equal(answers(pickle.loads(pickle.dumps(one)), BAGS), expected)
    larger = list(spread_task(10, 300, seed=1)[0])
    assert_allclose(answers(one, [rng.permutation(bag) for bag in larger]), answers(one, larger), atol=1e-4)


@pytest.mark.slow
def test_search_pipelines_and_worker_processes():
    pipeline = make_pipeline(MeanEmbedding(n_components=64), RidgeCV(np.logspace(-4, 0, 5)))
    search = GridSearchCV(pipeline, {"meanembedding__bandwidth": [0.001, 2.0]}, cv=3).fit(BAGS, Y)
    assert search.best_params_ == {"meanembedding__bandwidth": 2.0}
    assert search.best_score_ > 0.7
    model = BagRegressor(effort="low")
    assert_allclose(
        cross_val_score(model, list(BAGS), Y, cv=3, n_jobs=2),
        cross_val_score(model, BAGS, Y, cv=3),
        atol=1e-6,
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [DistributionRidge(), BagRegressor()], ids=repr)
@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_inner_splits(model, routing):
    """Each bag has four near copies with one random label, which only a split through a group could guess."""
    rng, groups = np.random.default_rng(0), np.arange(120) // 4
    points, y = (
        rng.normal(size=(30, 1, 5))[groups] + rng.normal(0, 0.01, (120, 3, 5)),
        rng.normal(size=30)[groups],
    )
    given = {"params": {"groups": groups}} if routing else {"groups": groups}
    with sklearn.config_context(enable_metadata_routing=routing):
        bags = Bags(points, groups=None if routing else groups)
        results = cross_validate(
            model, bags, y, cv=GroupKFold(2), return_estimator=True, return_indices=True, **given
        )
    for fitted, train in zip(results["estimator"], results["indices"]["train"], strict=True):
        assert np.mean((fitted.held_out_ - y[train]) ** 2) > 0.3 * y[train].var()
    assert np.mean((clone(model).fit(points, y).held_out_ - y) ** 2) < 0.05
