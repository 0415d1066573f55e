import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import permutation_test, sem, ttest_rel
from sklearn.metrics import roc_auc_score

from bagwise.data.splits import forward_folds
from bagwise.evaluation.scores import auc, mean_score, r2, root, sign_flip_p_value
from bagwise.evaluation.splits import Split
from bagwise.evaluation.validation import CrossValidated
from bagwise.evaluation.verdict import _against_baselines, number


def of(values):
    return mean_score(np.asarray(values, float)[None], np.ones(len(values)))


def test_the_error_of_a_mean_is_the_textbook_one_and_copies_in_a_cluster_add_nothing():
    values = np.random.default_rng(0).normal(size=30)
    assert of([*values, np.nan]).standard_error(None) == pytest.approx(sem(values))
    assert of(np.repeat(values, 4)).standard_error(np.repeat(np.arange(30), 4)) == pytest.approx(sem(values))


@pytest.mark.parametrize("seed", range(12))
def test_one_score_exceeds_another_where_a_paired_t_test_says_so(seed):
    first, noise = np.random.default_rng(seed).normal(size=(2, 10))
    second = first - 0.7 + noise
    assert of(first).exceeds(of(second), None) == (
        ttest_rel(first, second, alternative="greater").pvalue < 0.025
    )


@pytest.mark.parametrize("n", [5, 6, 11])
def test_flipping_signs_at_random_matches_the_exact_test(n):
    differences = np.random.default_rng(n).exponential(size=n) - 0.3 * (n > 6)
    exact = permutation_test((differences,), np.sum, permutation_type="samples", alternative="greater").pvalue
    assert sign_flip_p_value(differences) == pytest.approx(exact, abs=0.015)
    assert (sign_flip_p_value(differences) < 0.025) == (exact < 0.025)


@pytest.mark.parametrize("n", [4, 8, 60])
def test_equally_good_methods_rarely_beat_each_other_whatever_the_tails(n):
    errors = np.random.default_rng(0).standard_t(2, (400, 2, n))
    assert np.mean([root(of(a**2)).exceeds(root(of(b**2)), None) for a, b in errors]) < 0.045


@pytest.mark.parametrize(
    ("model", "linear", "n_clusters", "words"),
    [
        ([0.02] * 59 + [8], 0.01, 60, "but does worse than a linear model"),
        ([0.005] * 59 + [8], 0.01, 60, "but looks worse than a linear model"),
        ([0.02] * 59 + [8], 0.01, 3, "but looks worse than a linear model"),
        (0.01, [0.005] * 59 + [8], 60, "but only looks better than a linear model"),
        ([0.99, 1.01] * 30, 1, 60, "but is level with a linear model"),
        ([0, 1.43] * 30, 1, 60, "but these data cannot tell it from a linear model"),
        (0.01, [0.02] * 59 + [8], 60, "beats every baseline"),
        (30, 1, 60, "does worse than a constant: RMSE 30.0 against 10.0. Yet a linear model can"),
    ],
)
def test_only_a_difference_that_is_known_to_be_small_is_called_level(model, linear, n_clusters, words):
    errors = {"model": model, "linear": linear, "constant": 10}
    scores = {name: {"rmse": root(of(np.broadcast_to(e, 60) ** 2))} for name, e in errors.items()}
    split = Split("grouped", "", [], np.arange(60) % n_clusters)
    assert words in _against_baselines(CrossValidated(split, None, scores), "rmse")


def test_errors_of_rmse_r2_and_auc_match_their_spread_over_many_samples():
    rng, scores, n = np.random.default_rng(0), [], 150
    for _ in range(300):
        errors, signal, codes = rng.normal(size=n), rng.normal(size=n), np.arange(n) % 3 == 0
        shares = np.column_stack([-signal - codes, signal + codes])[None]
        ranking = auc(shares, codes.astype(int), np.zeros((1, n), int))
        scores.append([root(of(errors**2)), r2(of(errors**2), of((errors + signal) ** 2)), ranking])
    for draws in zip(*scores, strict=True):
        stated = np.mean([score.standard_error(None) for score in draws])
        assert stated == pytest.approx(np.std([score.value for score in draws]), rel=0.12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auc_is_scikit_learns_within_each_fold(n_classes):
    rng = np.random.default_rng(0)
    codes, folds = np.arange(60) % n_classes, np.arange(60) // 30
    counts = rng.integers(1, 4, (60, n_classes)) + np.eye(n_classes)[codes]  # With many ties.
    shares = counts / counts.sum(axis=1, keepdims=True)
    expected = [roc_auc_score(np.eye(n_classes)[codes[folds == k]], shares[folds == k]) for k in (0, 1)]
    assert auc(shares[None], codes, folds[None]).value == pytest.approx(np.mean(expected))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 8), min_size=2, max_size=40), st.integers(2, 6))
def test_forward_folds_train_on_all_the_past_and_none_of_the_future(times, n_folds):
    times = np.array(times, float)
    folds = forward_folds(times, n_folds)
    assert bool(folds) == (np.ptp(times) > 0)
    for train, test in folds:
        assert train.tolist() == np.flatnonzero(times < times[test].min()).tolist()
    tested = [item for _, test in folds for item in test]
    assert len(tested) == len(set(tested))


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((3.2049, 0.153), "3.20 ± 0.15"),
        ((51234.5, 870.0), "51,234 ± 870"),
        ((0.5, 0.0), "0.5"),
        ((2.348e-12, 1.2e-13), "2.35e-12 ± 1.2e-13"),
        ((6.917,), "6.92"),
    ],
)
def test_numbers_show_the_digits_that_their_error_allows(arguments, text):
    assert number(*arguments) == text
