import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bagwise.predictors.algebra import (
    Apply,
    Clip,
    Join,
    Linear,
    Power,
    Product,
    Select,
    Sum,
    chain,
    constant,
    zeroing,
)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10_000))
def test_nested_predictors_equal_the_formula_written_out(seed):
    rng = np.random.default_rng(seed)
    X, A, weights = rng.normal(size=(7, 4)), rng.normal(size=(2, 2)), rng.normal(size=(2, 2))
    linear = chain(Select(np.array([3, 0])), Linear(A, np.ones(2)))
    bent = chain(Join((Select(np.array([1])), Select(np.array([-2])))), Apply("exp"), Power(0.5))
    model = chain(Sum((linear, Product((linear, bent))), weights, np.array([1.0, -1.0])), Clip(-2.0, 2.0))

    line = X[:, [3, 0]] @ A + 1
    expected = [1, -1] + weights[:, 0] * line + weights[:, 1] * line * np.exp(X[:, 1:3] / 2)
    assert_allclose(model.predict(X), expected.clip(-2, 2))


def test_zeroing_reaches_missing_values_and_a_constant_needs_no_columns():
    assert zeroing(np.array([1]), 2).predict(np.array([[3.0, np.nan, 9.0]])).tolist() == [[3, 0]]
    assert constant(2.0).predict(np.zeros((2, 0))).tolist() == [[2], [2]]


@pytest.mark.parametrize(
    "make", [lambda: Apply("eval"), lambda: chain(3), lambda: Sum((), np.ones((1, 1)), np.zeros(1))]
)
def test_parts_that_do_not_fit_are_refused(make):
    with pytest.raises(ValueError, match="inconsistent"):
        make()
