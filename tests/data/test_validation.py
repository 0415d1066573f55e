import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

from bagwise.data.validation import Validation

TAKING_TURNS = [None, 3, KFold(4), RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), StratifiedKFold(3)]


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.integers(0, 1000),
    st.sampled_from([*TAKING_TURNS, ShuffleSplit(random_state=0, test_size=0.3)]),
    st.sampled_from([8, 30, 400]),
    st.sampled_from([6, 40, 400]),
)
def test_a_test_item_is_new_in_its_group_and_among_its_replicates(seed, cv, n_groups, n_items):
    rng = np.random.default_rng(seed)
    groups, items = rng.integers(n_groups, size=120), rng.integers(n_items, size=120)

    folds = Validation.plan(120, cv, groups=groups, replicates=items, y=rng.random(120), seed=seed).folds()

    for train, test in folds:
        assert len(train)
        assert set(groups[train]).isdisjoint(groups[test])
        assert set(items[train]).isdisjoint(items[test])


def test_crossed_folds_test_every_item_once_and_train_on_about_half():
    folds = Validation.plan(240, groups=np.arange(240) // 60, ties=np.arange(240) % 60).folds()
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(240))
    assert {len(train) for train, _ in folds} == {120}


def test_equal_features_later_in_time_are_no_leak_but_replicates_are():
    codes, cv = np.arange(60) // 7, TimeSeriesSplit(3)
    tied, repeated = Validation.plan(60, cv, ties=codes), Validation.plan(60, cv, replicates=codes)

    assert tied.forward
    assert [len(train) for train, _ in tied.folds()] == [15, 30, 45]
    assert [len(train) for train, _ in repeated.folds()] == [14, 28, 42]


def test_a_generator_is_read_once_and_refused_when_spent():
    cv = KFold(3).split(range(30))
    validation = Validation.plan(30, cv)

    assert len(validation.folds()) == len(validation.take(np.arange(0, 30, 2)).folds()) == 3
    with pytest.raises(ValueError, match="generator serves one fit"):
        Validation.plan(30, cv)


def test_a_stratified_splitter_spreads_numbers_evenly():
    y = np.arange(100.0)
    means = [y[test].mean() for _, test in Validation.plan(100, StratifiedKFold(4), y=y).folds()]
    assert np.ptp(means) < 20  # Unstratified, these folds' means would span 75.
