"""The points of bags, coloured by what they do to the prediction."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from bagwise.data.arrays import Floats
from bagwise.data.encoder import listed
from bagwise.data.source import as_source
from bagwise.data.table import Table, as_table
from bagwise.plot.display import NEUTRAL, Display, column_position, on_axis, some_positions

_MAX_POINTS = 5000
_BINS = 8


def _most_telling(points: Table, scores: Floats) -> list[int]:
    """The two columns whose bins or categories explain most of the scores' variance, beyond chance."""
    centered, explained = scores - scores.mean(), []
    for column, values in zip(points.columns, np.nan_to_num(points.values, nan=-np.inf).T, strict=True):
        bins = values if column.categories else (rankdata(values, "min") - 1) * _BINS // len(values)
        codes = np.unique(bins, return_inverse=True)[1]
        between = (np.bincount(codes, centered) ** 2 / np.bincount(codes)).sum()
        explained.append(between - codes.max() * centered.var() if codes.any() else -np.inf)
    return np.argsort(-np.array(explained), kind="stable")[:2].tolist()


def _of_class(scores: Floats, classes: list[Any], output: Any) -> tuple[Floats, str]:
    """The scores for one class, and their name. Of two classes, `scores` are those of the second."""
    if len(classes) == 2:
        scores, output = np.column_stack([1 - scores, scores]), classes[1] if output is None else output
    if (
        isinstance(classes[0], str)
        and isinstance(output, Integral)
        and -len(classes) <= int(output) < len(classes)
    ):
        output = classes[output]
    if output not in classes:
        raise ValueError(f"Choose a class with output=: one of {listed(classes)}, not {output!r}.")
    position = classes.index(output)
    return scores[:, position], f"Score for class {classes[position]}"


def _of_target(scores: Floats, output: Any) -> tuple[Floats, str]:
    """The scores for one target, and their name."""
    scores = scores.reshape(len(scores), -1)
    n_targets = scores.shape[1]
    if n_targets == 1 and output in (None, 0, -1):
        return scores[:, 0], "Score"
    if output not in range(-n_targets, n_targets):
        raise ValueError(
            f"The model has {n_targets} target(s): choose one with output=, by its position from 0, "
            f"not {output!r}."
        )
    return scores[:, output], f"Score for target {output % n_targets}"


def of_output(estimator: Any, scores: Floats, output: Any) -> tuple[Floats, str]:
    if hasattr(estimator, "classes_"):
        return _of_class(scores, estimator.classes_.tolist(), output)
    return _of_target(scores, output)


class ExplanationDisplay(Display):
    """Points by two of their columns, coloured by their scores; or by one column, against the scores.

    Red points raise the prediction above the mean of the scores, and blue ones lower it.

    Parameters
    ----------
    points : array or frame of shape (n_points, n_columns)
    scores : array of shape (n_points,)
    features : one or two column names or positions, optional
        By default, the two columns that say most about the scores.
    weights : array of shape (n_points,), optional
        They set the areas of the dots.
    score_name : str
        What the colour bar, or the vertical axis, calls the scores.

    Attributes
    ----------
    scatter_ : PathCollection
    colorbar_ : Colorbar or None

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> points = np.random.default_rng(0).normal(size=(200, 5))
    >>> scores = 2 * points[:, 3] ** 2 + points[:, 1]
    >>> ExplanationDisplay.from_predictions(points, scores, ax=Figure().subplots()).features
    ['x3', 'x1']
    """

    def __init__(
        self,
        *,
        points: Any,
        scores: Any,
        features: Any = None,
        weights: Any = None,
        score_name: str = "Score",
    ) -> None:
        self.points, self.scores, self.score_name = as_table(points), np.asarray(scores, float), score_name
        if self.scores.shape != (len(self.points),):
            raise ValueError(
                f"Expected a score for each of {len(self.points)} points, not shape {self.scores.shape}. "
                "With several targets or classes, pass the scores of one."
            )
        self.weights = np.ones(len(self.scores)) if weights is None else np.asarray(weights, float)
        if features is None:
            features = _most_telling(self.points, self.scores)
        features = [features] if np.ndim(features) == 0 else list(features)
        if len(features) not in (1, 2):
            raise ValueError(f"features must name one or two columns, not {len(features)}.")
        self.features = [self.points.names[column_position(self.points, feature)] for feature in features]

    def plot(self, ax: Any = None, *, subsample: int | None = _MAX_POINTS, **scatter_kwargs: Any) -> Self:
        """Draw at most `subsample` points, the most telling on top. Further keywords go to `scatter`."""
        from matplotlib.colors import CenteredNorm

        center, shown = (
            np.average(self.scores, weights=self.weights),
            some_positions(len(self.scores), subsample),
        )
        shown = shown[np.argsort(np.abs(self.scores[shown] - center))]
        ax = self._open(ax, *[*self.features, self.score_name][:2])
        places = [
            on_axis(self.points.values[shown, j], self.points.columns[j], axis)
            for j, axis in zip(
                map(self.points.names.index, self.features), (ax.xaxis, ax.yaxis), strict=False
            )
        ]
        areas = np.clip(3000 / len(shown), 8, 60) * (self.weights[shown] / self.weights.mean()).clip(0.2, 8)
        style = {"s": areas, "c": self.scores[shown], "cmap": "RdBu_r", "norm": CenteredNorm(center)}
        style |= {"edgecolors": NEUTRAL, "linewidths": 0.3}
        self.scatter_ = ax.scatter(*[*places, self.scores[shown]][:2], **{**style, **scatter_kwargs})
        self.colorbar_ = ax.figure.colorbar(self.scatter_, ax=ax) if len(places) == 2 else None
        if self.colorbar_ is not None:
            self.colorbar_.set_label(self.score_name, parse_math=False)
        return self

    @classmethod
    def from_predictions(
        cls,
        points: Any,
        scores: Any,
        *,
        features: Any = None,
        weights: Any = None,
        score_name: str = "Score",
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw scores that are at hand. `options` go to `plot`."""
        display = cls(points=points, scores=scores, features=features, weights=weights, score_name=score_name)
        return display.plot(ax, **options)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        bags: Any,
        *,
        features: Sequence[str | int] | str | int | None = None,
        output: Any = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw `estimator.explain` for the points of these bags, such as `bags[[3]]` for one of them.

        Large bags are sampled first. `output` is the position of a target, or one of `classes_`; classes that
        are words may be given by position too. Of two classes, the default is the second.
        """
        sample = as_source(bags).sample(_MAX_POINTS)
        scores, name = of_output(estimator, np.concatenate(estimator.explain(sample)), output)
        return cls.from_predictions(
            sample.table(),
            scores,
            features=features,
            weights=sample.weights,
            score_name=name,
            ax=ax,
            **options,
        )
