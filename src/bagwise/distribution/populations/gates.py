"""Rules that pick out points: gates on a few columns, as in cytometry, and clusters in all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bagwise.data.arrays import Bools, Floats, Ints

_MOST_MARKERS, _MOST_SCREENED = 5, 30
# A further marker must raise a gate's F-score, and its merit, by this share.
_GAIN = 0.015


@dataclass(frozen=True)
class Gate:
    """Points for which each condition (column, sign, threshold) has sign · (value - threshold) > 0."""

    conditions: tuple[tuple[int, int, float], ...]

    def holds(self, X: Floats) -> Bools:
        inside = np.ones(len(X), bool)
        for column, sign, threshold in self.conditions:
            inside &= X[:, column] > threshold if sign > 0 else X[:, column] < threshold
        return inside


@dataclass(frozen=True, eq=False)
class Cluster:
    """Points that are nearer to one of the `own` centres than to any other of the `centers`."""

    centers: Floats
    own: Bools

    def holds(self, X: Floats) -> Bools:
        return self.own[nearest(X, self.centers)]


def nearest(X: Floats, centers: Floats) -> Ints:
    return (X @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1)


def _best_condition(
    X: Floats, seeds: Bools, inside: Bools, columns: list[int]
) -> tuple[float, tuple[int, int, float]]:
    """The F-score and the condition that does most for it. Misses count most, as later ones only cut."""
    best, hits = (0.0, (0, 1, 0.0)), seeds[inside]
    for column in columns:
        order = np.argsort(values := X[inside, column], kind="stable")
        cuts = np.flatnonzero(np.diff(values[order]) > 0)
        below = hits[order].cumsum()[cuts]
        for sign, found, size in ((-1, below, cuts + 1), (1, hits.sum() - below, len(hits) - cuts - 1)):
            if len(cuts) and (scores := _f_score(found, size, seeds.sum())).max() > best[0]:
                at = cuts[scores.argmax()]
                best = float(scores.max()), (column, sign, float(values[order[at : at + 2]].mean()))
    return best


def _f_score(found: Any, size: Any, n_seeds: Any) -> Any:
    return 5 * found / (4 * n_seeds + size)


def gate_around(X: Floats, seeds: Bools, start: Gate = Gate(())) -> Gate:
    """A gate that holds the `seeds` and little else, by adding the best condition while that helps."""
    contrast = np.abs(X[seeds].mean(axis=0) - X.mean(axis=0))
    columns, gate, score = (
        np.argsort(-contrast, kind="stable")[:_MOST_SCREENED].tolist(),
        start,
        _f_score(seeds.sum(), len(seeds), seeds.sum()),
    )
    while len(gate.conditions) < _MOST_MARKERS:
        found, condition = _best_condition(X, seeds, gate.holds(X), columns)
        if found < score * (1 + _GAIN) + 1e-9:
            break
        others = (each for each in gate.conditions if each[:2] != condition[:2])
        gate, score = Gate((*others, condition)), found
    return gate


def tuned(gate: Gate, X: Floats, merit: Callable[[Ints], float]) -> Gate:
    """With its thresholds moved, and conditions dropped, as far as the `merit` of its points allows."""
    for k in [*range(len(gate.conditions))][::-1]:
        others = Gate(gate.conditions[:k] + gate.conditions[k + 1 :])
        (column, sign, threshold), rows = gate.conditions[k], np.flatnonzero(others.holds(X))
        values = sign * X[rows, column]
        own = merit(rows[values > sign * threshold])
        if others.conditions and merit(rows) >= own * (1 - _GAIN):
            gate = others
            continue
        level = np.mean(values <= sign * threshold).clip(1e-6, 1 - 1e-6)
        cuts = np.quantile(values, expit(np.log(level / (1 - level)) + np.linspace(-2, 2, 13)))
        merits = [merit(rows[values > cut]) for cut in cuts]
        if max(merits) > own:
            moved = (column, sign, float(sign * cuts[np.argmax(merits)]))
            gate = Gate((*gate.conditions[:k], moved, *gate.conditions[k + 1 :]))
    return gate
