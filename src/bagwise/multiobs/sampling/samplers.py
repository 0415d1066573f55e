"""Meta-samples: sets of nearby rows whose labels stand in for repeated draws at one x."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import comb

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.encoder import refuse_infinite
from bagwise.data.equality import tie_codes
from bagwise.data.labels import check_groups
from bagwise.data.splits import make_seed
from bagwise.data.table import as_table
from bagwise.multiobs.properties.label_sets import LabelSets
from bagwise.multiobs.properties.statistics import require_count
from bagwise.multiobs.sampling.neighbors import NeighborTree, spatial_order
from bagwise.runtime.threads import resolve_n_jobs, thread_map

_RADIUS_QUANTILE = 0.9
_PROBES = 2000
_MAX_NEARBY = 64
_CELLS_PER_THREAD = 20_000


@dataclass(frozen=True, eq=False)
class MetaSamples:
    """n meta-samples of m rows each. Those that are close in this order are close in space.

    Attributes
    ----------
    anchors : (n, d) array
        Where each meta-sample lies, in the units of X.
    anchor_rows : (n,) array
        The row of each anchor.
    rows : (n, m) array
        The rows that lend their labels.
    distances : (n, m) array
        From the anchor to each of `rows`.
    well_matched : (n,) bool array
        Whether all m rows are within `radius` of the anchor.
    radius : float
    pools : tuple of m arrays
        For "matching" and "naive", the rows from which each column of `rows` was chosen.
    neighborhoods : (n, k) array or None
        For "nearby" and "neighbors": the anchor's row with any m - 1 of these rows is a meta-sample, and
        `rows` shows the nearest of those only. -1 is a blank.
    weights : (n,) array
        How many meta-samples each line stands for.
    """

    anchors: Floats
    anchor_rows: Ints
    rows: Ints
    distances: Floats
    well_matched: Bools
    radius: float
    pools: tuple[Ints, ...]
    neighborhoods: Ints | None
    weights: Floats

    def across(self, groups: Ints) -> MetaSamples:
        """Without the meta-samples in which the first row shares its group with another."""
        kept = (groups[self.rows[:, 1:]] != groups[self.rows[:, :1]]).all(axis=1)
        if not kept.any():
            raise ValueError("Every meta-sample joins rows of one group. Use sampler='neighbors'.")
        lines = {name: value[kept] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **lines)


def _describe(X: Floats, anchor_rows: Ints, rows: Ints, radius: float | None, **known: Any) -> MetaSamples:
    anchors = X.take(anchor_rows, axis=0)
    offsets = (X.take(column, axis=0) - anchors for column in rows.T)
    distances = np.stack([np.sqrt(np.einsum("ij,ij->i", offset, offset)) for offset in offsets])
    farthest = distances.max(axis=0)
    radius = float(np.quantile(farthest, _RADIUS_QUANTILE) if radius is None else radius)
    fields = (farthest <= radius, radius, (), None, np.ones(len(rows)))
    return replace(MetaSamples(anchors, anchor_rows, rows, distances.T, *fields), **known)


@dataclass(frozen=True)
class Sampler:
    """A way to build meta-samples. `n_anchors` limits their number; `radius` is the paper's ε."""

    n_anchors: int | None = None
    radius: float | None = None
    name: ClassVar[str]

    def __post_init__(self) -> None:
        if self.n_anchors is not None:
            require_count(self.n_anchors, "n_anchors", 1, 2**62)
        if self.radius is not None and not (isinstance(self.radius, Real) and self.radius >= 0):
            raise ValueError(f"radius must be a number of 0 or more, not {self.radius!r}.")

    def sample(
        self, X: Floats, m: int, groups: Ints | None, rng: np.random.Generator, n_jobs: int | None
    ) -> MetaSamples:
        """Meta-samples of m rows of X, which has at least m rows and no missing values."""
        raise NotImplementedError

    def _thin(self, candidates: Ints, rng: np.random.Generator) -> Ints:
        if self.n_anchors is None or self.n_anchors >= len(candidates):
            return candidates
        return candidates[np.sort(rng.choice(len(candidates), self.n_anchors, replace=False))]


@dataclass(frozen=True)
class Naive(Sampler):
    """Each anchor takes its nearest row in each of m pools, so that a row may serve several anchors.

    Examples
    --------
    >>> meta_samples(np.arange(10.0)[:, None], sampler=Naive(n_anchors=3)).rows.shape
    (3, 2)
    """

    name = "naive"

    def _draw(
        self, X: Floats, m: int, rng: np.random.Generator, n_jobs: int | None
    ) -> tuple[Ints, Sequence[Ints], list[NeighborTree]]:
        """Anchor rows in spatial order, and the pools with their trees."""
        n = max(1, len(X) // (2 * m + 1)) if self.n_anchors is None else self.n_anchors
        if len(X) < (needed := n + m * self._least_pool(n)):
            raise ValueError(
                f"{n} anchors with {m} labels each need {needed} rows, and there are {len(X)}. "
                "Lower n_anchors, or use sampler='neighbors'."
            )
        shuffled = rng.permutation(len(X))
        pools = np.array_split(shuffled[n:], m)
        jobs: list[Any] = [*((NeighborTree, pool) for pool in pools), (spatial_order, shuffled[:n])]
        *trees, order = thread_map(lambda job: job[0](X.take(job[1], axis=0)), jobs, n_jobs)
        return shuffled[order], pools, trees

    def _least_pool(self, n_anchors: int) -> int:
        return 1

    def sample(
        self, X: Floats, m: int, groups: Ints | None, rng: np.random.Generator, n_jobs: int | None
    ) -> MetaSamples:
        anchor_rows, pools, trees = self._draw(X, m, rng, n_jobs)
        rows = [
            pool[tree.nearest(X[anchor_rows], n_jobs)[1]] for pool, tree in zip(pools, trees, strict=True)
        ]
        return _describe(X, anchor_rows, np.column_stack(rows), self.radius, pools=tuple(pools))


@dataclass(frozen=True)
class Matching(Naive):
    """The paper's Algorithm 1: a maximum matching within `radius` between the anchors and each of m pools.

    No row is used twice. By default pools are twice the number of anchors, and `radius` is the distance
    within which 90% of anchors have a row of the first pool.

    Examples
    --------
    >>> X = np.repeat([[0.0], [1.0]], 50, axis=0)
    >>> bool(meta_samples(X, sampler=Matching(n_anchors=5, radius=0.1)).well_matched.all())
    True
    """

    name = "matching"

    def _least_pool(self, n_anchors: int) -> int:
        return n_anchors

    def sample(
        self, X: Floats, m: int, groups: Ints | None, rng: np.random.Generator, n_jobs: int | None
    ) -> MetaSamples:
        anchor_rows, pools, trees = self._draw(X, m, rng, n_jobs)
        anchors, probes = X.take(anchor_rows, axis=0), X[anchor_rows[:: 1 + len(anchor_rows) // _PROBES]]
        radius = self.radius
        if radius is None:
            radius = float(np.quantile(trees[0].nearest(probes)[0], _RADIUS_QUANTILE))
        matches = thread_map(lambda tree: tree.match(anchors, radius), trees, n_jobs)
        rows = np.column_stack([pool[found] for pool, (found, _) in zip(pools, matches, strict=True)])
        well_matched = np.logical_and.reduce([within for _, within in matches])
        return _describe(X, anchor_rows, rows, radius, pools=tuple(pools), well_matched=well_matched)


@dataclass(frozen=True)
class Sliding(Sampler):
    """Every run of m consecutive rows, sorted by the one feature. The anchor is the run's middle row.

    Examples
    --------
    >>> meta_samples([[3.0], [1.0], [2.0]], sampler=Sliding()).rows.tolist()
    [[1, 2], [2, 0]]
    """

    name = "sliding"

    def sample(
        self, X: Floats, m: int, groups: Ints | None, rng: np.random.Generator, n_jobs: int | None
    ) -> MetaSamples:
        if X.shape[1] != 1:
            raise ValueError(
                f"'sliding' sorts by one feature, and X has {X.shape[1]}. Use sampler='neighbors'."
            )
        shuffled = rng.permutation(len(X))
        order = shuffled[np.argsort(X[shuffled, 0])]
        rows = order[self._thin(np.arange(len(X) - m + 1), rng)[:, None] + np.arange(m)]
        # For even m, the two middle rows take turns.
        middle = (m - 1 + np.arange(len(rows)) % 2) // 2
        return _describe(X, rows[np.arange(len(rows)), middle], rows, self.radius)


def _stars(X: Floats, anchor_rows: Ints, around: Ints, m: int, radius: float | None) -> MetaSamples:
    """Anchors with the rows around them, nearest first; those with too few are left out."""
    enough = (around >= 0).sum(axis=1) >= m - 1
    if not enough.any():
        raise ValueError(
            f"No row has {m - 1} other(s) near it and outside its group. Widen the radius, or add rows."
        )
    anchor_rows, around = anchor_rows[enough], around[enough]
    rows = np.column_stack([anchor_rows, around[:, : m - 1]])
    return _describe(X, anchor_rows, rows, radius, neighborhoods=around)


@dataclass(frozen=True)
class Neighbors(Sampler):
    """Each row with its `n_neighbors` nearest rows (by default m - 1), never from its own group.

    Examples
    --------
    >>> samples = meta_samples([[0.0], [0.1], [1.0]], sampler=Neighbors(), groups=["a", "a", "b"])
    >>> sorted(samples.rows.tolist())
    [[0, 2], [1, 2], [2, 1]]
    """

    n_neighbors: int | None = None
    name = "neighbors"

    def sample(
        self, X: Floats, m: int, groups: Ints | None, rng: np.random.Generator, n_jobs: int | None
    ) -> MetaSamples:
        k = max(1, m - 1) if self.n_neighbors is None else self.n_neighbors
        require_count(k, "n_neighbors", max(1, m - 1), 256)
        tree = NeighborTree(X, rng)
        anchor_rows = self._thin(tree.order, rng)
        return _stars(
            X, anchor_rows, tree.neighbors(anchor_rows, k, groups, n_jobs=n_jobs)[1], m, self.radius
        )


@dataclass(frozen=True)
class Nearby(Sampler):
    """All sets of m rows within `radius` of each other, held as each row's neighbourhood and never listed.

    For m > 2 in several columns, it takes the sets within half the radius of one of their rows. A row keeps
    its 64 nearest at most, and none from its own group. By default a typical row has 2m + 2 within reach.

    Examples
    --------
    >>> float(meta_samples([[0.0], [0.1], [0.2], [5.0]], 3, Nearby(radius=0.25)).weights.sum())
    1.0
    """

    name = "nearby"

    def sample(
        self, X: Floats, m: int, groups: Ints | None, rng: np.random.Generator, n_jobs: int | None
    ) -> MetaSamples:
        tree, stretch = NeighborTree(X, rng), 2 if m > 2 and X.shape[1] > 1 else 1
        radius = self.radius
        if radius is None:
            distances = tree.neighbors(tree.order[:: 1 + len(X) // _PROBES], 2 * m + 2, groups)[0]
            radius = stretch * float(np.median(np.nan_to_num(distances, posinf=0).max(axis=1)))
        anchor_rows, parts = self._thin(tree.order, rng), []
        for rows in np.array_split(anchor_rows, 1 + len(anchor_rows) // 2**16):
            found = tree.neighbors(rows, _MAX_NEARBY, groups, radius=radius / stretch, n_jobs=n_jobs)[1]
            parts.append(found.astype(np.int32))
        around = np.concatenate(parts)
        around = around[:, : max(1, (around >= 0).any(axis=0).sum())]
        if m > 2 and stretch == 1:  # Each set belongs to its first row.
            rank = np.argsort(np.lexsort((tree.positions, X[:, 0]))).astype(np.int32)
            around = np.where(rank[around] > rank[anchor_rows, None], around, -1)
            around = np.take_along_axis(around, np.argsort(around < 0, axis=1, kind="stable"), axis=1)
        samples = _stars(X, anchor_rows, around, m, radius)
        assert samples.neighborhoods is not None
        return replace(samples, weights=comb((samples.neighborhoods >= 0).sum(axis=1), m - 1))


SAMPLERS: dict[str, type[Sampler]] = {
    kind.name: kind for kind in (Matching, Naive, Sliding, Nearby, Neighbors)
}


def as_sampler(given: Any, others: tuple[str, ...], **settings: Any) -> Sampler:
    """A sampler from its name; `others` are the names that the caller handles itself."""
    if isinstance(given, Sampler):
        return replace(given, **{name: value for name, value in settings.items() if value is not None})
    if not (isinstance(given, str) and given in SAMPLERS):
        raise ValueError(f"Unknown sampler {given!r}. Use one of {', '.join((*others, *SAMPLERS))}.")
    return SAMPLERS[given](**settings)


def _replicate_rows(ties: Ints, m: int, rng: np.random.Generator) -> Ints:
    """Disjoint m-tuples of rows at the same design point, dealt at random."""
    shuffled = rng.permutation(len(ties))
    sets = LabelSets(shuffled[:, None], ties, np.ones(len(ties)), 0).regroup(ties[shuffled], ties.max() + 1)
    return sets.labels[sets.ranks < sets.sizes[sets.owners] // m * m].astype(np.int64).reshape(-1, m)


def _points(X: Any) -> Floats:
    table = as_table(X)
    refuse_infinite(table.values, table.names)
    for column, values in zip(table.columns, table.values.T, strict=True):
        if (missing := np.isnan(values).any()) or column.kind == "category":
            raise ValueError(
                f"Column {column.name!r} has {'missing values' if missing else 'categories'}, and "
                "meta_samples measures distances as X gives them. Encode it, or use PropertyRegressor, "
                "which does."
            )
    if not table.columns:
        raise ValueError("X has no columns.")
    return np.asarray(table.values, np.float64)


def meta_samples(
    X: Any,
    n_observations: int = 2,
    sampler: str | Sampler = "matching",
    n_anchors: int | None = None,
    radius: float | None = None,
    random_state: Any = 0,
    *,
    groups: Any = None,
    replicates: Any = None,
    n_jobs: int | None = None,
) -> MetaSamples:
    """Choose sets of nearby rows whose labels can stand in for repeated draws at one x.

    Parameters
    ----------
    X : array or data frame of numbers
        Distances are Euclidean, and columns are not rescaled.
    n_observations : int
        The number m of rows in a meta-sample.
    sampler : {"matching", "naive", "sliding", "nearby", "neighbors", "replicates", "auto"} or sampler object
        See the classes in `bagwise.multiobs.samplers`. "replicates" deals out tied rows; "auto" does so if
        that uses most rows, and otherwise takes "neighbors".
    n_anchors : int, optional
        For "matching" and "naive", by default N / (2m + 1) of the N rows. Other samplers use all by default.
    radius : float, optional
        The distance ε up to which a row is well matched; by default a quantile of the distances.
    random_state : int, generator or None
    groups : array, optional
        "nearby" and "neighbors" look outside a row's group; other samplers drop what they find within it.
    replicates : array, optional
        Rows with the same value count as tied, in place of rows with equal X.
    n_jobs : int, optional

    Returns
    -------
    MetaSamples

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((5000, 1))
    >>> y = 10 * np.sin(20 * X[:, 0]) + rng.normal(size=5000)
    >>> first, second = y[meta_samples(X).rows].T
    >>> round(float(np.mean((first - second) ** 2 / 2)))
    1
    """
    points, m, rng = _points(X), n_observations, np.random.default_rng(make_seed(random_state))
    require_count(m, "n_observations", 1)
    if len(points) < m:
        raise ValueError(f"A meta-sample needs {m} rows, and X has {len(points)}. Add rows.")
    if sampler in ("auto", "replicates"):
        ties = check_groups(replicates, len(points), what="replicates")
        rows = _replicate_rows(tie_codes(points) if ties is None else ties, m, rng)
        if sampler == "replicates" and not len(rows):
            raise ValueError(f"No {m} rows have equal X or `replicates`. Use sampler='neighbors'.")
        if sampler == "replicates" or 2 * rows.size > len(points):
            rows = Sampler(n_anchors, radius)._thin(rows, rng)
            samples = _describe(points, rows[:, 0], rows, radius or 0.0)
            return replace(samples, well_matched=np.ones(len(rows), bool))
        sampler = "neighbors"
    chosen = as_sampler(sampler, ("auto", "replicates"), n_anchors=n_anchors, radius=radius)
    codes = check_groups(groups, len(points))
    n_jobs = min(resolve_n_jobs(n_jobs), 1 + points.size // _CELLS_PER_THREAD)
    samples = chosen.sample(points, m, codes, rng, n_jobs)
    return samples if codes is None else samples.across(codes)
