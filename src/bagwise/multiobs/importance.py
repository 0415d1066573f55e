"""How much a model leans on each column."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.segments import spread_positions
from bagwise.data.source import as_source, is_bags
from bagwise.data.table import as_frame
from bagwise.distribution.representations.points import fair_sample

_ROWS, _BAGS, _POINTS, _CELLS = 1000, 300, 30_000, 2**22


def column_shares(model: Any, X: Any) -> dict[str, float]:
    """Each column's share of how far the predictions move when it is shuffled, the largest first."""
    if hasattr(model, "column_importances"):
        return _sorted(model.column_importances(X))
    return shuffled_shares(getattr(model, "predict_proba", model.predict), X)


def shuffled_shares(predict: Callable[[Any], Floats], X: Any) -> dict[str, float]:
    """`column_shares` for any function of rows or bags."""
    if len(X := as_source(X) if is_bags(X) else X) < 2:
        raise ValueError("Importances come from exchanging a column between items: pass at least 2.")
    moves = _bag_moves(predict, X) if is_bags(X) else _row_moves(predict, X)
    total = sum(moves.values())
    return _sorted({name: move / total if total else 0.0 for name, move in moves.items()})


def _sorted(shares: dict[str, float]) -> dict[str, float]:
    return {str(name): float(share) for name, share in sorted(shares.items(), key=lambda item: -item[1])}


def _shuffle(n: int) -> Ints:
    """A permutation that leaves nothing in its place."""
    order, partner = np.random.default_rng(0).permutation(n), np.empty(n, np.int64)
    partner[order] = np.roll(order, 1)
    return partner


def _row_moves(predict: Callable[[Any], Floats], X: Any) -> dict[str, float]:
    if is_array := (frame := as_frame(X)) is None:
        columns = np.asarray(X, None if hasattr(X, "dtype") else object).T
        frame = nw.from_native(
            pl.DataFrame({f"x{j}": column.tolist() for j, column in enumerate(columns)}, strict=False)
        )
    assert frame is not None

    def of(rows: Any) -> Floats:
        """Of several outputs, such as the probabilities of classes, the last."""
        outputs = predict(rows.to_numpy() if is_array else rows.to_native())
        return np.reshape(outputs, (len(rows), -1))[:, -1]

    height, width = frame.shape
    rows = frame[spread_positions(height, int(np.clip(_CELLS // width**2, 100, _ROWS)), 0)]
    rows = rows[np.random.default_rng(1).permutation(len(rows))]  # Their order must say nothing.
    plain, shuffled = of(rows), rows[_shuffle(len(rows))]
    moves: dict[str, float] = {}
    step = max(1, _CELLS // (len(rows) * width))
    for start in range(0, width, step):
        names = rows.columns[start : start + step]
        mixed = nw.concat([rows.with_columns(shuffled.get_column(name)) for name in names])
        with warnings.catch_warnings(action="ignore"):  # The plain rows have given them already.
            changes = of(mixed).reshape(len(names), -1) - plain
        moves |= dict(zip(names, (changes**2).mean(axis=1) / 2, strict=True))
    # Shuffling one of two columns that rise together, such as a flight's length and time, makes rows that
    # cannot occur. A column keeps only what it explains alone or adds to the others, whichever is more.
    for name, (values, own_share) in _own_shares(rows).items():
        moves[name] = min(moves[name], max(_explained(values, plain), own_share * moves[name]))
    return moves


def _own_shares(rows: nw.DataFrame) -> dict[str, tuple[Floats, float]]:
    """Each varying numeric column, and the share of its variance that the others do not explain linearly."""
    numbers = {c.name: c.cast(nw.Float64).to_numpy() for c in rows.iter_columns() if c.dtype.is_numeric()}
    varying = {name: x for name, x in numbers.items() if np.fmin.reduce(x) < np.fmax.reduce(x)}
    columns = {name: np.nan_to_num(x, nan=float(np.nanmean(x))) for name, x in varying.items()}
    if not 2 <= len(columns) <= len(rows) // 5:
        return {}
    correlations = np.corrcoef(list(columns.values())) + 1e-9 * np.eye(len(columns))
    shares = 1 / np.diag(np.linalg.inv(correlations))
    return {name: (values, share) for (name, values), share in zip(columns.items(), shares, strict=True)}


def _explained(values: Floats, predictions: Floats) -> float:
    """The variance of the predictions that a curve in one column explains, from rows that are next in it."""
    centered = (predictions - predictions.mean())[np.argsort(values, kind="stable")]
    return max(0.0, float(centered.var() - np.mean(np.diff(centered) ** 2) / 2))


def _bag_moves(predict: Callable[[Any], Floats], X: Any) -> dict[str, float]:
    """A column is shuffled across all points, so that no bag keeps anything of its own in it."""
    sample = fair_sample(X.take(spread_positions(len(X), _BAGS, 0)), 0, _POINTS)
    table = sample.table()
    bags = Bags.from_table(table, sample.sizes, sample.weights, sampled=sample.sampled)
    plain, partner, moves = predict(bags), _shuffle(len(table)), {}
    for j, name in enumerate(table.names):
        mixed = copy.copy(bags)
        mixed.points = bags.points.copy()
        mixed.points[:, j] = bags.points[partner, j]
        moves[name] = float(np.mean((predict(mixed) - plain) ** 2))
    return moves
