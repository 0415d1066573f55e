"""Finding populations: candidates from the points' scores and from clusters, and a choice among them.

A candidate is good as far as its points have extreme scores, and its share follows the predictions over the
bags. No label is used, so the labels can test the result.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import MAX_INDICATORS, Encoder
from bagwise.data.labels import check_groups
from bagwise.data.segments import spread_positions
from bagwise.data.source import BagSource
from bagwise.data.table import WITHIN, Table
from bagwise.distribution.populations.gates import Cluster, Gate, gate_around, nearest, tuned
from bagwise.distribution.populations.result import Populations
from bagwise.distribution.representations.points import in_memory, size_cap

_SOME_BAGS, _SOME_CELLS, _SOME_POINTS, _FOR_CLUSTERS = 500, 2**24, 200_000, 20_000
_N_CLUSTERS, _MOST_POPULATIONS, _FEWEST_BAGS, _FEWEST_SEEDS = 24, 5, 8, 5
_SHARES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
# A further population explains this share of the predictions' variance, with this many standard errors.
_EXPLAINED, _EVIDENCE = 0.05, 4.5
# A gate says more than a cluster, and is preferred if its merit is this share of that one's.
_FOR_GATES = 0.9
# So is the dense core of a gate.
_FOR_CORES = 0.92
# At 1/2 the merit is a correlation, whose best gate takes in near misses. At 1 it is the best few points'
# score.
_PURITY = 0.7


@dataclass(frozen=True)
class _Space:
    """Points as numbers in their own units and indicators of categories; and that in comparable units."""

    columns: Ints
    levels: Floats
    center: Floats
    scale: Floats

    @classmethod
    def of(cls, table: Table) -> _Space:
        pairs = [
            (j, level)
            for j, column in enumerate(table.columns)
            if column.kind != "date" and column.unit != WITHIN and column.categories != ("",)
            for level in (
                range(min(len(column.categories), MAX_INDICATORS)) if column.categories else [np.nan]
            )
        ]
        if not pairs:
            raise ValueError("Populations are described by numbers and categories, and the points have none.")
        columns, levels = np.array(pairs).T
        raw = cls(columns.astype(int), levels, np.zeros(1), np.ones(1))._raw(table)
        low, center, high = np.nan_to_num(
            np.nanquantile(np.vstack([raw[:: 1 + len(raw) // 20_000], 0 * raw[:1]]), [0.1, 0.5, 0.9], axis=0)
        )
        return cls(columns.astype(int), levels, center, np.where(high > low, (high - low) / 2.5, 1))

    def _raw(self, table: Table) -> Floats:
        values = table.values[:, self.columns]
        return np.where(np.isnan(self.levels), values, values == self.levels)

    def __call__(self, table: Table) -> Floats:
        """Skewed columns are tamed, and a missing value is a usual one."""
        return np.asfortranarray(
            2 * np.arcsinh(np.nan_to_num((self._raw(table) - self.center) / self.scale) / 2), np.float32
        )

    def words(self, table: Table, k: int, sign: int, threshold: float | None) -> str:
        column = table.columns[self.columns[k]]
        if column.categories:
            return f"{column.name} {'is' if sign > 0 else 'is not'} {column.categories[int(self.levels[k])]}"
        if threshold is None:
            return f"{column.name} {'high' if sign > 0 else 'low'}"
        value = self.center[k] + self.scale[k] * 2 * np.sinh(threshold / 2)
        return f"{column.name} {'>' if sign > 0 else '<'} {float(f'{value:.3g}'):g}"


def _candidates(X: Floats, scores: Floats) -> Iterator[tuple[Bools, Cluster | None]]:
    """Sets of points: the highest and lowest scores, clusters among those, and clusters of all."""

    def centers(rows: Ints, k: int) -> Floats:
        some = X[rows[spread_positions(len(rows), _FOR_CLUSTERS, 0)]]
        k = min(k, len(np.unique(some[:500], axis=0)))
        return KMeans(k, n_init=1, max_iter=20, random_state=0).fit(some).cluster_centers_

    common, order = centers(np.arange(len(X)), _N_CLUSTERS), np.argsort(scores, kind="stable")
    codes = nearest(X, common)
    for k in range(len(common)):
        yield codes == k, Cluster(common, np.arange(len(common)) == k)
    for ranked in (order, order[::-1]):
        for n in {max(_FEWEST_SEEDS, int(share * len(X))) for share in _SHARES}:
            yield np.isin(range(len(X)), ranked[:n], kind="table"), None
            for k in (1, 3) if n <= 0.03 * len(X) else ():
                both = np.vstack([own := centers(ranked[:n], k), common])
                codes = nearest(X, both)
                yield from ((codes == j, Cluster(both, np.arange(len(both)) == j)) for j in range(len(own)))


class _Search:
    """Populations one after another, each for what the earlier ones leave of the predictions."""

    def __init__(self, bags: Bags, X: Floats, scores: Floats, predictions: Floats) -> None:
        self.X, self.owners, self.masses = (
            X,
            np.repeat(np.arange(len(bags)), bags.sizes),
            bags.point_weights(),
        )
        self.scores = scores - np.bincount(self.owners, self.masses * scores)[self.owners]
        self.predictions, self.basis = predictions, np.ones((len(bags), 1)) / len(bags) ** 0.5
        self.free, self.candidates = np.ones(len(X), bool), list(_candidates(X, self.scores))

    def _left(self, values: Floats) -> Floats:
        return values - self.basis @ (self.basis.T @ values)

    def _shares(self, rows: Ints) -> Floats:
        """Their roots, less what the earlier populations explain."""
        rows = rows[self.free[rows]]
        return self._left(np.sqrt(np.bincount(self.owners[rows], self.masses[rows], len(self.basis))))

    def correlation(self, rows: Ints) -> float:
        """The partial one with the predictions, if the points' own scores point the same way."""
        shares, left = self._shares(rows), self._left(self.predictions)
        r = shares @ left / (np.linalg.norm(shares) * np.linalg.norm(left) + 1e-300)
        return max(0.0, float(r * np.sign(self.masses[rows] @ self.scores[rows])))

    def merit(self, rows: Ints) -> float:
        """Its root times the covariance of membership with the scores, which a few bags cannot sway."""
        rows = rows[self.free[rows]]
        share = self.masses[rows].sum() / len(self.basis)
        if len(rows) < _FEWEST_SEEDS or share > 0.5:
            return 0.0
        return float(
            abs(self.masses[rows] @ self.scores[rows])
            / (share * (1 - share)) ** _PURITY
            * self.correlation(rows) ** 0.5
        )

    def _of(self, rule: Gate | Cluster) -> float:
        return self.merit(np.flatnonzero(rule.holds(self.X)))

    def _core(self, gate: Gate) -> Gate:
        """A gate around the denser of two parts of this one. The other is often the tail of a common kind."""
        rows = np.flatnonzero(self.free & gate.holds(self.X))
        if len(rows) < 6 * _FEWEST_SEEDS:
            return gate
        contrast = np.abs(self.X[rows].mean(axis=0) - self.X.mean(axis=0))
        values = self.X[np.ix_(rows, np.argsort(-contrast, kind="stable")[:5])].astype(float)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = GaussianMixture(2, covariance_type="diag", reg_covar=1e-4, n_init=3, random_state=0)
            parts = mixture.fit_predict(values)
        seeds = np.zeros(len(self.X), bool)
        seeds[rows[parts == np.log(mixture.covariances_).sum(axis=1).argmin()]] = True
        return gate_around(self.X[rows], seeds[rows], gate) if seeds.sum() > 0.4 * len(rows) else gate

    def next_rule(self) -> Gate | Cluster | None:
        n_free, left = len(self.basis) - self.basis.shape[1] - 1, self._left(self.predictions)
        merits = np.array([self.merit(np.flatnonzero(seeds)) for seeds, _ in self.candidates])
        best = [self.candidates[k] for k in np.argsort(-merits, kind="stable")[:8] if merits[k] > 0]
        rules: list[Gate | Cluster] = [cluster for _, cluster in best if cluster is not None][:1]
        for seeds, _ in best:
            # Gates are searched among the seeds and a sample of the rest, and then tuned on all.
            some = np.flatnonzero(
                self.free & (seeds | (np.arange(len(seeds)) % (1 + len(seeds) // 40_000) == 0))
            )
            if seeds[some].any():
                gate = gate_around(self.X[some], seeds[some])
                rules += [tuned(gate, self.X, self.merit)] * bool(gate.conditions)
        if not rules or n_free < 3:
            return None
        rule = max(rules, key=lambda rule: self._of(rule) / (_FOR_GATES if isinstance(rule, Gate) else 1))
        if isinstance(rule, Gate) and (core := self._core(rule)).conditions:
            rule = core if self._of(core) > _FOR_CORES * self._of(rule) else rule
        r, total = self.correlation(np.flatnonzero(rule.holds(self.X))), len(left) * self.predictions.var()
        if r**2 * (left @ left) <= _EXPLAINED * total or r * (n_free / (1.001 - r**2)) ** 0.5 < _EVIDENCE * (
            self.basis.shape[1] > 1
        ):
            return None
        shares = self._shares(np.flatnonzero(inside := rule.holds(self.X)))
        self.basis, self.free = np.c_[self.basis, shares / np.linalg.norm(shares)], self.free & ~inside
        return rule


def _assigned(rules: list[Gate | Cluster], X: Floats) -> Ints:
    labels = np.full(len(X), -1)
    for k, rule in reversed(list(enumerate(rules))):
        labels[rule.holds(X)] = k
    return labels


def _described(
    rule: Gate | Cluster, inside: Bools, X: Floats, space: _Space, table: Table
) -> tuple[str, list[str]]:
    conditions: list[tuple[int, int, float | None]] = list(rule.conditions) if isinstance(rule, Gate) else []
    if not conditions:
        contrast = (X[inside].mean(axis=0) - X.mean(axis=0)) / (X.std(axis=0) + 1e-9)
        leading = np.argsort(-np.abs(contrast), kind="stable")[:4].tolist()
        conditions = [
            (k, int(np.sign(contrast[k])), None)
            for k in leading
            if abs(contrast[k]) >= abs(contrast[leading[0]]) / 2
        ]
    markers = dict.fromkeys(table.names[space.columns[k]] for k, _, _ in conditions)
    return ", ".join(space.words(table, *each) for each in conditions), list(markers)


def _p_value(shares: Floats, y: Floats | None, groups: Ints | None) -> float:
    """Spearman's test, which for two classes is Wilcoxon's. Where labels go by group, a group counts once."""
    if y is None:
        return np.nan
    ranks = np.c_[stats.rankdata(shares), stats.rankdata(y)]
    if groups is not None:
        means = np.column_stack([np.bincount(groups, each) / np.bincount(groups) for each in ranks.T])
        # Where they vary within groups, as for paired samples, each group's own trend counts once.
        if not np.allclose((within := ranks - means[groups])[:, 1], 0):
            trends = np.bincount(groups, within.prod(axis=1))
            return float(stats.ttest_1samp(trends, 0).pvalue) if np.ptp(trends) else np.nan
        ranks = means
    return (
        float(stats.pearsonr(*ranks.T).pvalue) if len(ranks) > 2 and np.ptp(ranks, axis=0).all() else np.nan
    )


def find_populations(
    source: BagSource,
    encoder: Encoder,
    predictions: Floats,
    scores: Callable[[Bags], Floats],
    y: Floats | None,
) -> Populations:
    """`scores` gives those of some bags' points for the output that has these `predictions`."""
    if len(source) < _FEWEST_BAGS:
        raise ValueError(f"Populations are found by comparing bags: pass at least {_FEWEST_BAGS}.")
    positions = spread_positions(len(source), _SOME_BAGS, 0)
    some = source.take(positions)
    some = some.sample(size_cap(some.sizes, min(_SOME_POINTS, _SOME_CELLS // some.width)), 0, encoder.names)

    def own_columns(bags: Bags) -> Table:
        table = encoder.recoded(bags.table(), "the model")
        kept = [
            j
            for j, name in enumerate(table.names)
            if bags.covariates is None or name not in bags.covariates.names
        ]
        return replace(table, values=table.values[:, kept], columns=tuple(table.columns[j] for j in kept))

    space = _Space.of(table := own_columns(some))
    search, rules = (
        _Search(some, X := space(table), scores(some), predictions[positions]),
        list[Gate | Cluster](),
    )
    while len(rules) < _MOST_POPULATIONS and (rule := search.next_rule()) is not None:
        rules.append(rule)
    labels, parts = [], []
    for bags in in_memory(source):
        found = _assigned(rules, space(own_columns(bags)))
        labels += np.split(found, bags.offsets[1:-1])
        weighted = (found[:, None] == np.arange(len(rules))) * bags.point_weights()[:, None]
        parts.append(np.add.reduceat(weighted, bags.offsets[:-1]))
    shares, sampled, groups = np.vstack(parts), _assigned(rules, X), check_groups(source.groups, len(source))
    described = [_described(rule, sampled == k, X, space, table) for k, rule in enumerate(rules)]
    summary: dict[str, list[Any]] = {
        "description": [text for text, _ in described],
        "markers": [markers for _, markers in described],
        "share": shares.mean(axis=0).tolist(),
        "correlation": [float(np.corrcoef(each, predictions)[0, 1]) for each in shares.T],
        "p_value": [_p_value(each, y, groups) for each in shares.T],
    }
    return Populations(summary, shares, labels, predictions, y, table, sampled)
