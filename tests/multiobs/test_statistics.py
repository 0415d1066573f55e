from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.multiobs.properties.statistics import (
    Agreement,
    CentralMoment,
    Covariance,
    Excess,
    Expectation,
    Variance,
)

LITERAL = [
    (Variance(), lambda a, b: (a - b) ** 2 / 2),
    (Agreement(), lambda a, b: a == b),
    (Agreement(3), lambda a, b, c: a == b == c),
    (CentralMoment(3), lambda a, b, c: a**3 - 3 * a * a * b + 2 * a * b * c),
    (CentralMoment(4), lambda a, b, c, d: a**4 - 4 * a**3 * b + 6 * a * a * b * c - 3 * a * b * c * d),
    (Excess(3), lambda a, b, c: max(a, b, c) - (a + b + c) / 3),
    (Excess(2, sign=-1), lambda a, b: (a + b) / 2 - min(a, b)),
    (Expectation(lambda a, b: a * b**2), lambda a, b: a * b**2),
]


def label_sets(lines):
    owners = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    return LabelSets(np.concatenate(lines)[:, None].astype(float), owners, np.ones(len(owners)), len(lines))


@pytest.mark.parametrize(("statistic", "kernel"), LITERAL)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.integers(-3, 3), min_size=4, max_size=6), min_size=1, max_size=3))
def test_closed_forms_equal_the_mean_over_all_tuples(statistic, kernel, lines):
    literal = [np.mean([kernel(*t) for t in permutations(line, statistic.n_observations)]) for line in lines]

    assert_allclose(statistic.average(label_sets(lines)), literal, atol=1e-9)
    assert_allclose(statistic.average(label_sets(lines).tallied()), literal, atol=1e-9)


def test_covariance_is_the_sample_covariance():
    labels = np.random.default_rng(0).normal(size=(9, 2))
    sets = LabelSets(labels, np.zeros(9, int), np.ones(9), 1)

    assert_allclose(Covariance().average(sets), np.cov(labels.T)[0, 1])


def test_huge_counts_are_never_listed():
    sets = LabelSets(np.array([[0.0], [1.0]]), np.zeros(2, int), np.array([3e12, 1e12]), 1)

    assert_allclose(Agreement().average(sets), 0.625)
    assert_allclose(Variance().average(sets), 0.1875)
    assert_allclose(Expectation(lambda a, b: a == b).average(sets), 0.625, atol=0.06)


def test_moments_keep_their_digits_far_from_zero():
    line = np.array([0.0, 1, 1, 5, 9])

    assert_allclose(*(CentralMoment(4).average(label_sets([line + shift])) for shift in (0, 1e12)))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda a, b: 1.0, "one number a meta-sample"), (lambda a, b: a * np.nan, "NaN")],
)
def test_a_faulty_function_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        Expectation(function).average(label_sets([[1, 2]]))
