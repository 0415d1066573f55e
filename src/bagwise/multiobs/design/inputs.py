"""The X of a model of rows, be it a table or bags, as the matrices that learners take."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.encoder import Encoder, fit_encoder
from bagwise.data.labels import check_exposure, check_groups, check_weights
from bagwise.data.source import BagSource, as_source, check_bag_metadata, check_bag_order, is_bags
from bagwise.data.table import Table, as_table
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.learners.features import Features
from bagwise.multiobs.design.bag_rows import FEW_LEVELS, bag_table, encode_bags
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.predictors.base import require

_CELLS_PER_BLOCK = 2**20
_TYPICAL_LOG_ODDS = 3.0


@dataclass(frozen=True, eq=False)
class RowEncoder:
    """Turns X into aligned values, of which `encoder.plain` and `encoder.dense` make features.

    If the model was fitted on `bags`, each bag first becomes a row of statistics, followed by its level
    in the point columns `whole`. Smooth models see the columns in `shares` as log odds.
    """

    encoder: Encoder
    bags: BagEncoder | None = None
    shares: tuple[int, ...] = ()
    weighted: bool = False
    whole: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(set(self.shares) <= set(range(len(self.encoder.columns))), self, "shares")

    @property
    def given(self) -> Encoder:
        """The encoder of the columns that the user passed: for bags, those of their points."""
        return self.encoder if self.bags is None else self.bags.encoder

    def align(self, X: Any, owner: str, n_jobs: int | None = None) -> Floats:
        if self.bags is not None:
            rows = self.bags.transform(source := as_source(X), owner, n_jobs)
            rows = self.bags.features(rows)["dense"]
            if self.whole:
                rows = self.encoder.align(bag_table(self.bags, rows, self.whole, source, owner), warn=False)
            return np.asarray(rows, np.float64)
        if is_bags(X):
            raise ValueError(f"{owner} was fitted on rows, and X holds bags. Pass a table, or refit on bags.")
        return np.asarray(self.encoder.align(X, owner=owner), np.float64)

    def features(self, values: Floats) -> Features:
        """Aligned values for learners: the dense columns, the plain ones, and large categories' codes."""
        encoder = self.encoder
        # A date's cosines and sines follow the indicators, and stand for the phases at the end of the plain
        # columns.
        origins, n_cycles = encoder.dense_sources.copy(), len(encoder.cycle_sources)
        stop = len(origins) - int(encoder.has_gaps.sum())
        origins[stop - 2 * n_cycles : stop] = len(encoder.columns) + np.tile(np.arange(n_cycles), 2)
        categorical = encoder.plain_categorical
        large = np.flatnonzero(
            categorical & (np.bincount(encoder.dense_sources, minlength=len(categorical)) > FEW_LEVELS)
        )
        parts = [encoder.dense(values), encoder.plain(values), np.nan_to_num(values[:, large], nan=-1.0)]
        for column in self.shares:
            odds = logit(np.nan_to_num(values[:, column], nan=0.5).clip(1e-7, 1 - 1e-7))
            parts[0][:, np.argmax(origins == column)] = odds / _TYPICAL_LOG_ODDS
        sources = np.r_[origins, np.arange(len(categorical)), large]
        dense, plain, codes = np.split(np.arange(len(sources)), [len(origins), len(sources) - len(large)])
        views = {"dense": dense, "plain": plain, "coded": np.r_[dense[~np.isin(origins, large)], codes]}
        return Features(
            np.hstack(parts), views, sources, categorical[sources] & (np.arange(len(sources)) >= len(dense))
        )

    def of_given_columns(self, features: Features) -> tuple[Ints, Ints]:
        """Some dense features, and for each the user's column that it stands for.

        Of a bag's many statistics, they are each column's mean and spread.
        """
        dense = features.views["dense"]
        sources = self.encoder.plain_sources[features.sources[dense]]
        if self.bags is None:
            return dense, sources
        statistics, given = self.bags.statistics, np.full(len(self.encoder.columns), -1)
        chosen = statistics.of_kind("mean", "spread")
        given[chosen], given[len(given) - len(self.whole) :] = (
            np.array(statistics.sources)[chosen],
            self.whole,
        )
        return dense[given[sources] >= 0], given[sources][given[sources] >= 0]

    def in_blocks(self, values: Floats) -> Iterator[Floats]:
        """The features' values, a bounded number of rows at a time."""
        return (
            self.features(block).values
            for block in np.array_split(values, 1 + values.size // _CELLS_PER_BLOCK)
        )

    def describe(self, estimator: Any) -> None:
        """Set scikit-learn's attributes about the columns, and whether bags had point weights."""
        estimator.n_features_in_ = len(self.given.columns)
        estimator.weighted_ = self.weighted
        vars(estimator).pop("feature_names_in_", None)
        if self.given.named:
            estimator.feature_names_in_ = np.array(self.given.names, object)


@dataclass(frozen=True, eq=False)
class Rows:
    """A training X as aligned `values`, with checked weights and groups; and its `source`, if bags."""

    row_encoder: RowEncoder
    table: Table
    values: Floats
    weights: Floats
    groups: Ints | None
    replicates: Ints | None
    source: BagSource | None
    exposure: Floats | None = None

    @property
    def ids(self) -> Array | None:
        return None if self.source is None else self.source.ids

    def in_own_units(self) -> RowEncoder:
        """An encoder of the same values that leaves numbers unscaled."""
        encoder = fit_encoder(self.table, weights=self.weights, scale=False)
        return replace(self.row_encoder, encoder=encoder, shares=())

    def with_log_odds(self) -> Rows:
        """Columns between 0 and 1 that sum to one are some model's probabilities, best read as log odds."""
        encoder = self.row_encoder.encoder
        columns = np.flatnonzero((encoder.low >= 0) & (encoder.high <= 1) & (encoder.high > encoder.low))
        sample = self.values[:: 1 + len(self.values) // 2000, columns]
        inner = ((sample > 0) & (sample < 1)).mean(axis=0) > 0.5
        if np.mean(np.abs(sample[:, inner].sum(axis=1) - 1) < 0.01) < 0.9:
            return self
        return replace(self, row_encoder=replace(self.row_encoder, shares=tuple(columns[inner].tolist())))


def read_rows(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    replicates: Any,
    read_labels: Callable[[Any, int, Array | None], LabelSets],
    *,
    owner: str,
    seed: int,
    n_jobs: int | None,
    exposure: Any = None,
) -> tuple[Rows, LabelSets]:
    """Check and encode what `fit` was given. `read_labels` takes y, the number of rows, and any bags' ids."""
    source, bags, ids, weighted, whole = None, None, None, False, tuple[int, ...]()
    if is_bags(X):
        source = as_source(X)
        (weights, codes), ids = check_bag_metadata(source, y, sample_weight, groups), source.ids
        check_bag_order(source, replicates=replicates, exposure=exposure)
        labels = read_labels(y, len(source), ids)
        means = np.where(labels.sizes > 0, labels.mean(labels.labels[:, 0]), np.nan)
        means = means if exposure is None else means / check_exposure(exposure, len(source), ids)
        bags, table, whole = encode_bags(source, means, weights, seed, n_jobs, owner)
        weighted = not np.allclose(source.effective_sizes, source.sizes)
    else:
        table = as_table(X)
        # The encoder has the better message for a table without rows.
        weights = check_weights(sample_weight, len(table)) if len(table) else np.ones(0)
        codes = check_groups(groups, len(table))
    encoder = fit_encoder(table, weights=None if sample_weight is None else weights)
    values = np.asarray(encoder.align(table, warn=False), np.float64)
    ties = check_groups(replicates, len(table), ids, what="replicates")
    if (exposure := check_exposure(exposure, len(table), ids)) is not None and ties is None:
        ties = np.arange(len(table))  # Equal rows with other exposures are no draws from one distribution.
    row_encoder = RowEncoder(encoder, bags, weighted=weighted, whole=whole)
    rows = Rows(row_encoder, table, values, weights, codes, ties, source, exposure)
    return rows, read_labels(y, len(table), None) if source is None else labels
