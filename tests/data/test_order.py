"""Labels that are indexed by the bags' ids must be in the bags' order; row numbers stay positional."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score, train_test_split

from bagwise import Bags, Counts, DistributionRidge, MeanEmbedding, Repeats, bag_size_curve, scan_bags
from bagwise.data.source import check_bag_order

N = 30
IDS = {
    "from 0": np.arange(N),
    "from 1": np.arange(1, N + 1),
    "sparse": 7 * np.arange(N),
    "text": np.array([f"s{i}" for i in range(N)], object),
    "digits": np.array([str(i) for i in range(N)], object),
}
MAKERS = {
    "rows": lambda ids: Bags.from_rows(pl.DataFrame({"id": ids.tolist(), "x": np.arange(N)}), "id"),
    "scan": lambda ids: scan_bags(pl.LazyFrame({"id": ids.tolist(), "x": np.arange(N)}), "id"),
    "unsorted": lambda ids: Bags(np.ones((N, 1, 1)), ids=np.random.default_rng(1).permutation(ids)),
}
WRAPPERS = [lambda y: y, lambda y: Repeats(y.to_frame()), lambda y: Counts(y.to_frame())]


@pytest.fixture(params=[(ids, make) for ids in IDS for make in MAKERS], ids=" ".join)
def bags(request):
    return MAKERS[request.param[1]](IDS[request.param[0]])


def splits(bags, y):
    """The whole, and each side of some splits and of splits of those."""
    yield bags, y
    for splitter in (KFold(3), ShuffleSplit(2, test_size=0.4, random_state=0)):
        for rows in (side for split in splitter.split(np.arange(N)) for side in split):
            part = bags[rows], y.iloc[rows] if hasattr(y, "iloc") else y[rows]
            yield part
            yield train_test_split(*part, random_state=0)[::2]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_an_index_of_ids_in_another_order_is_refused_in_every_split(bags, wrap):
    y = pd.Series(1, index=bags.ids).sample(frac=1, random_state=0)
    for X, labels in splits(bags, wrap(y)):
        with pytest.raises(ValueError, match="y is indexed by the bags' ids in another order"):
            check_bag_order(X, y=labels)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_the_right_order_and_row_numbers_pass_in_every_split(bags, wrap):
    shuffled = bags[np.random.default_rng(0).permutation(N)]
    for whole in (bags, shuffled):
        for y in (pd.Series(1, index=whole.ids), pd.Series(np.ones(N))):
            for X, labels in splits(whole, wrap(y)):
                check_bag_order(X, y=labels)


@pytest.mark.parametrize("pattern", ["{}", "{:>03}"])
def test_an_integer_index_is_matched_with_ids_that_were_read_as_text(pattern):
    bags = MAKERS["rows"](np.array([pattern.format(i) for i in range(N)]))
    y = pd.Series(1.0, index=pd.Index(bags.ids.astype(int), name="id"))
    check_bag_order(bags, y=y)
    with pytest.raises(ValueError, match="another order"):
        check_bag_order(bags, y=y.sort_index(ascending=pattern == "{}"))


def test_tables_and_bags_without_ids_are_not_checked():
    y = pd.Series([1, 2], index=[1, 0])
    for X in (np.ones((2, 1)), pd.DataFrame({"id_names": [1, 2]}), Bags(np.ones((2, 1, 1)))):
        check_bag_order(X, y=y)


@pytest.mark.parametrize(
    "call",
    [
        lambda bags, y: cross_val_score(DistributionRidge(), bags, y),
        lambda bags, y: bag_size_curve(DistributionRidge(), bags, y),
        lambda bags, y: MeanEmbedding().fit(bags, y),
    ],
)
def test_callers_refuse_another_order(call):
    bags = MAKERS["rows"](IDS["from 1"])
    with pytest.raises(ValueError, match="another order"):
        call(bags, pd.Series(np.arange(N), index=bags.ids).sample(frac=1, random_state=0))
