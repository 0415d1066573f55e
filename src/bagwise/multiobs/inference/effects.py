"""An F-test of each column's effect on a property, given the other columns."""

import numpy as np
from scipy.special import fdtrc, gammaincinv

from bagwise.data.arrays import Floats, Ints
from bagwise.learners.crossfit import standardize
from bagwise.multiobs.inference.evidence import Evidence
from bagwise.multiobs.inference.regression import (
    ONE,
    Regression,
    curves,
    is_between,
    lines,
    products,
    regress,
    terms_of,
)
from bagwise.multiobs.targets.sources import Targets

# With more terms than this, or than half the values, each column is tested alone.
_MOST_TERMS = 300
# Curves, and products of columns, are looked for with so many values for each term.
_PER_TERM = 4
# The shares of a test's level that go to a line, a curve and products with other columns (Bonferroni).
_SHARES = (0.85, 0.1, 0.05)
# A spread is judged by log(value / fitted + this): as precise as its mean for normal noise, and robust.
_OFFSET = 0.5
_FEWEST_FREE, _MOST_PAIRED = 4, 10


def _robust_logs(A: Floats, targets: Targets, sizes: Floats) -> Floats:
    """Pseudo-values of an M-estimate on the log scale, for spreads that each come from `sizes` labels."""
    values, weights = targets.values.clip(min=0), targets.weights / targets.weights.mean()
    logs = np.full(len(values), np.log(np.average(values, weights=weights) + 1e-300))
    counts, kinds = np.unique((sizes - 1).clip(1, 50), return_inverse=True)
    for _ in range(4):
        ratios = values * np.exp(-logs)
        ratios /= ratios.mean() + 1e-300
        # The logarithm of a noisier value is lower, by as much as a gamma variable's.
        shapes = counts[:, None] / np.clip(np.mean(counts[kinds] * (ratios - 1) ** 2), 0.3, 4)
        usual = np.log(gammaincinv(shapes, (np.arange(40) + 0.5) / 40) / shapes + _OFFSET).mean(axis=1)
        pulls = np.log(ratios + _OFFSET) - usual[kinds]
        slopes = ratios / (ratios + _OFFSET)
        steps = (pulls - pulls.mean()) / (slope := max(slopes.mean(), 0.02))
        z = logs + steps
        logs = (A @ regress(A, z, weights, None).coefficients).clip(logs.mean() - 12, logs.mean() + 12)
    # Huber's correction for few values.
    return logs - logs.mean() + (z - logs) * (1 + A.shape[1] / len(A) * slopes.var() / slope**2)


def _p_value(fit: Regression, terms: Ints, n_free: float) -> float:
    squares, rank = fit.explained(terms)
    return float(fdtrc(rank, n_free, squares / rank / fit.variance)) if rank and n_free > 0 else np.nan


def _levels_of_terms(X: Floats, sources: Ints) -> list[list[tuple[int, ...]]]:
    """Lines; then curves, and products of columns, as far as there are values for them."""
    columns, most = np.arange(X.shape[1]), min(_MOST_TERMS, len(X) / _PER_TERM)
    levels = [lines(columns), [], []]
    if X.shape[1] + len(bent := curves(X, columns)) <= most:
        levels[1] = bent
        if len(np.unique(sources)) <= _MOST_PAIRED and X.shape[1] ** 2 < 4 * most:
            pairs = [t for t in products(columns, columns) if sources[t[0]] < sources[t[1]]]
            levels[2] = pairs if X.shape[1] + len(bent) + len(pairs) <= most else []
    return levels


def _tests(X: Floats, sources: Ints, z: Floats, weights: Floats, clusters: Ints | None) -> Floats:
    """A row for each of the sources in order: the sum of squares beyond chance, and the p-value."""
    levels = _levels_of_terms(X, sources)
    terms = np.array([(ONE, ONE, ONE), *(term for level in levels for term in level)])
    level_of = np.repeat([-1, 0, 1, 2], [1, *map(len, levels)])
    A, owners = terms_of(X, terms), np.where(terms[:, :2] == ONE, -1, sources[terms[:, :2]])
    # A column's own curve must not take from its line, so higher terms keep only what the lower ones lack.
    for level in (1, 2):
        for source in np.unique(sources) if levels[level] else ():
            own = (owners == source).any(axis=1)
            lower = (level_of < 0) | (own & (level_of < level)) if level == 1 else level_of < level
            higher = own & (level_of == level)
            if higher.any():
                left = A[:, higher] - A[:, lower] @ np.linalg.solve(
                    A[:, lower].T @ A[:, lower] + 1e-9 * np.eye(lower.sum()), A[:, lower].T @ A[:, higher]
                )
                A[:, higher] = left * (left.std(axis=0) > 1e-6)
    fit = regress(A, z, weights, clusters)
    between = np.zeros(len(terms), bool) if clusters is None else is_between(A, clusters) & A.any(axis=0)
    # As in a split-plot design, what varies between clusters alone has only those to go by.
    n_between = 0 if clusters is None else clusters.max() + 1 - np.linalg.matrix_rank(A[:, between])
    found = []
    for source in np.unique(sources):
        own = (owners == source).any(axis=1)
        tests = [np.flatnonzero(own & (level_of <= level)) for level in range(3)]
        made = [k for k in range(3) if (own & (level_of == k)).any()]
        n_free = n_between if between[tests[0]].all() else fit.n_free
        p_values = [_p_value(fit, tests[k], n_free) / _SHARES[k] for k in made]
        p_value = np.fmin.reduce(p_values) * sum(_SHARES[k] for k in made)
        squares, rank = fit.explained(tests[-1])
        found.append([max(0, squares - rank * fit.variance), np.minimum(p_value, 1)])
    return np.array(found)


def effects_table(
    evidence: Evidence, X: Floats, sources: Ints, names: list[str]
) -> dict[str, list[str] | list[float]]:
    """`X` has a row for each design point; `sources` says which of the `names` each column stands for."""
    targets, varied = (
        evidence.targets,
        np.ptp(X[evidence.targets.at], axis=0) > 0 if len(evidence.targets.at) else sources < -1,
    )
    X, sources, table = X[:, varied], sources[varied], np.tile([0.0, np.nan], (len(names), 1))
    if X.size:
        n_terms, sizes = 1 + X.shape[1], evidence.points.sets.sizes
        if n_terms <= _MOST_TERMS and evidence.parts is not None and len(targets.at) < n_terms + _FEWEST_FREE:
            targets, sizes = evidence.parts, 0 * sizes
        weights, clusters, n = (
            targets.weights / targets.weights.mean(),
            evidence.clusters(targets),
            len(targets.at),
        )
        X = standardize(X[targets.at], weights)[0]
        together = (
            n_terms <= _MOST_TERMS
            and n_terms - len(np.unique(sources[np.bincount(sources)[sources] > 1])) < n - 1
        )
        z: Floats = targets.values - targets.values.mean()
        if evidence.link == "log":
            z = _robust_logs(np.c_[np.ones(n), X[:, : X.shape[1] * together]], targets, sizes[targets.at])
        for tested in [np.unique(sources)] if together else np.unique(sources)[:, None]:
            own = np.isin(sources, tested)
            table[tested] = _tests(X[:, own], sources[own], z, weights, clusters)
    shares, order = table[:, 0] / (table[:, 0].sum() or 1), np.lexsort((-table[:, 0], table[:, 1]))
    return {
        "column": [names[j] for j in order],
        "importance": shares[order].tolist(),
        "p_value": table[order, 1].tolist(),
    }
