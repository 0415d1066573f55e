"""Which columns a model on bags relies on, and what marks the points that it scores highest."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import WEEK, Encoder
from bagwise.data.labels import check_classes, check_labels
from bagwise.data.segments import spread_positions
from bagwise.data.source import BagSource, as_source, check_bag_order
from bagwise.data.table import WITHIN, Column
from bagwise.distribution.populations.finding import find_populations
from bagwise.distribution.populations.result import Populations
from bagwise.distribution.representations.points import size_cap

# A model with more weight than this on the constant has learned nothing that points could drive.
_IDLE = 0.9
_SOME_BAGS, _SOME_POINTS = 300, 100_000


def _some(source: BagSource, encoder: Encoder, n_points: int, owner: str) -> Bags:
    """A bounded sample in the encoder's terms, with covariates as columns of the points."""
    source = source.take(spread_positions(len(source), _SOME_BAGS, 0))
    bags = source.sample(size_cap(source.sizes, n_points), 0, encoder.names)
    table = bags.table()
    own = {column.name: column for column in table.columns}
    # Of text and of inner bags' ids, a model keeps no values.
    encoder = replace(
        encoder, columns=tuple(own.get(c.name, c) if c.categories == ("",) else c for c in encoder.columns)
    )
    encoder.warn_of(encoder.examine(table, owner)[1], source.effective_sizes)
    return Bags.from_table(encoder.recoded(table, owner), bags.sizes, bags.weights, sampled=bags.sampled)


def _exchanged(bags: Bags, encoder: Encoder, j: int, sources: Ints) -> Bags:
    """The bags with the values of column j taken from the points `sources`.

    Dates move by whole weeks to their new bag's time, unless it is the calendar that they stand for.
    """
    altered, values = copy.copy(bags), bags.points[sources, j]
    if (
        encoder.clock
        and encoder.columns[j].kind == "date"
        and not (encoder.uses_calendar and j in encoder.clock)
    ):
        latest = encoder.align(bags.table(), warn=False)[:, -1]
        values = values + np.nan_to_num(np.round((latest - latest[sources]) / WEEK) * WEEK)
    altered.points = bags.points.copy()
    altered.points[:, j] = values
    return altered


def _typical(column: Column, values: Floats, weights: Floats) -> Any:
    present = ~np.isnan(values) & (weights > 0)
    if not present.any():
        return None
    median = np.quantile(values[present], 0.5, weights=weights[present], method="inverted_cdf")
    return str(np.datetime64(int(median), "s")) if column.kind == "date" else float(median)


def _profile_row(column: Column, values: Floats, top: Floats, rest: Floats) -> tuple[str, Any, Any, float]:
    """`top` and `rest` are weights that each sum to one."""
    if column.kind == "category":
        codes = np.nan_to_num(values, nan=len(column.categories)).astype(int)
        in_top, in_rest = (np.bincount(codes, mass, len(column.categories) + 1) for mass in (top, rest))
        k = int((in_top - in_rest).argmax())
        name = f"{column.name} = {[*column.categories, '(missing)'][k]}"
        return name, float(in_top[k]), float(in_rest[k]), float(in_top[k] - in_rest[k])
    codes = np.unique(values, return_inverse=True)[1]
    in_top, in_rest = (np.bincount(codes, mass * ~np.isnan(values)) for mass in (top, rest))
    contrast = in_top @ (2 * in_rest.cumsum() - in_rest - in_rest.sum())
    return column.name, _typical(column, values, top), _typical(column, values, rest), float(contrast)


class ExplainMixin:
    """Summaries for a model that has `_outputs` for bags and `_point_scores` for their points."""

    encoder_: Encoder

    def _outputs(self, X: Any) -> Floats:
        raise NotImplementedError

    def _point_scores(self, X: Any) -> list[Floats]:
        raise NotImplementedError

    def column_importances(self, X: Any) -> dict[str, float]:
        """Each column's share of the predictions for the bags `X`, the largest first.

        A column's importance is the mean squared change in the predictions when every bag takes its values
        of that column from another bag. At most 300 bags and 100,000 points are used.
        """
        check_is_fitted(self)
        n_columns, rng = len(self.encoder_.columns), np.random.default_rng(0)
        bags = _some(
            as_source(X), self.encoder_, _SOME_POINTS * 10 // max(10, n_columns), type(self).__name__
        )
        if len(bags) < 2:
            raise ValueError("Importances come from exchanging a column between bags: pass at least 2.")
        order = rng.permutation(len(bags))
        donors = np.empty_like(order)
        donors[order] = np.roll(order, 1)
        # Each point takes the value at the same level of weight in its donor, after a shuffle.
        owners = np.repeat(np.arange(len(bags)), bags.sizes)
        mass, shuffle = bags.point_weights(), np.argsort(owners + rng.random(len(owners)))
        levels = np.empty(len(owners))
        levels[shuffle] = mass[shuffle].cumsum() - mass[shuffle] / 2 - owners
        sources = np.searchsorted(mass.cumsum(), donors[owners] + levels).clip(max=len(mass) - 1)
        with warnings.catch_warnings(action="ignore"):  # Whatever is unfamiliar was reported just above.
            before, changes = self._outputs(bags), np.zeros(n_columns)
            spread = np.where(before.std(axis=0) > 0, before.std(axis=0), np.inf)
            for j in (j for j, column in enumerate(bags.columns) if column.unit != WITHIN):
                altered = _exchanged(bags, self.encoder_, j, sources)
                changes[j] = np.mean(((self._outputs(altered) - before) / spread) ** 2)
        shares = changes / (changes.sum() or 1)
        return {self.encoder_.names[j]: float(shares[j]) for j in np.argsort(-shares, kind="stable")}

    def populations(self, X: Any, y: Any = None, output: int = -1) -> Populations:
        """The groups of points that drive the predictions for the bags `X`, each described by its markers.

        They are found from the model alone. The labels `y` only test them, and so must be those of bags that
        the model was not fitted on. `output` is the position of the target or class.
        """
        check_is_fitted(self)
        source, classes = as_source(X), getattr(self, "classes_", None)
        predictions = self._outputs(source)
        n_outputs = predictions.shape[1] if classes is None else len(classes)
        if output not in range(-n_outputs, n_outputs):
            raise ValueError(f"output must be a position below {n_outputs}, not {output!r}.")
        if predictions.shape[1] < n_outputs:
            predictions = np.hstack([1 - predictions, predictions])
        labels = None if y is None else self._comparable(source, y, output)

        def scores(bags: Bags) -> Floats:
            with warnings.catch_warnings(action="ignore"):
                return np.concatenate(self._point_scores(bags))[:, output]

        if getattr(self, "members_", {}).get("constant", 0) > _IDLE:
            predictions = np.zeros(predictions.shape)
        found = find_populations(source, self.encoder_, predictions[:, output], scores, labels)
        if classes is None:
            return found
        others = np.delete(classes, output)
        return replace(found, sides=(str(others[0]) if len(others) == 1 else "others", str(classes[output])))

    def _comparable(self, source: BagSource, y: Any, output: int) -> Floats:
        """The labels as numbers that rise with this output."""
        check_bag_order(source, y=y)
        if (classes := getattr(self, "classes_", None)) is None:
            return check_labels(y, len(source), source.ids).reshape(len(source), -1)[:, output]
        codes, own = check_classes(y, len(source), source.ids)
        return 1.0 * (own[codes] == classes[output])

    def profile(self, X: Any, share: float = 0.05, output: int = -1) -> dict[str, list[Any]]:
        """What sets apart the `share` of points with the highest scores: a table with a row per column.

        "top" and "rest" are medians, or for a category the shares of the value named. "contrast", from -1 to
        1, is the chance that a top point's value exceeds another point's less the chance of the reverse; the
        rows are sorted by its size. `output` is the position of the target or class.
        At most 100,000 points are used.
        """
        check_is_fitted(self)
        if not 0 < share < 1:
            raise ValueError(f"share must lie between 0 and 1, such as 0.05, not {share!r}.")
        bags = _some(as_source(X), self.encoder_, _SOME_POINTS, type(self).__name__)
        with warnings.catch_warnings(action="ignore"):
            scores = np.concatenate(self._point_scores(bags))
        if output not in range(-scores.shape[1], scores.shape[1]):
            raise ValueError(f"output must be a position below {scores.shape[1]}, not {output!r}.")
        mass, order = bags.point_weights() / len(bags), np.argsort(-scores[:, output], kind="stable")
        top = np.empty(len(mass))
        top[order] = np.diff(mass[order].cumsum().clip(max=share), prepend=0)
        sides = top / share, (mass - top).clip(min=0) / (1 - share)
        rows = [
            _profile_row(column, bags.points[:, j], *sides)
            for j, column in enumerate(bags.columns)
            if column.unit != WITHIN
        ]
        rows.sort(key=lambda row: -abs(row[-1]))
        return dict(
            zip(("column", "top", "rest", "contrast"), map(list, zip(*rows, strict=True)), strict=True)
        )
