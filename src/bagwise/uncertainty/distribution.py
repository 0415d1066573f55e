"""The one predictive distribution, behind every interval, quantile and exceedance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.labels import check_labels, check_length
from bagwise.data.segments import in_blocks
from bagwise.runtime.threads import thread_map
from bagwise.uncertainty.curves import Curves
from bagwise.uncertainty.scaled import LocationScale
from bagwise.uncertainty.shape import LEVELS, Outlook, Shape
from bagwise.uncertainty.support import Support

_BLOCK = 2048


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveDistribution:
    """The distribution of the next label of each of some rows or bags. `predict_distribution` makes it.

    Every method answers for all items, along the first axis. `d[items]` is the distribution of some.

    Attributes
    ----------
    support : object
        The `low` and `high` bounds, the `step` between labels (0 if they are continuous) and the point
        `masses`.

    Examples
    --------
    >>> from bagwise import MeanVarianceRegressor
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 4, (1000, 1))
    >>> d = MeanVarianceRegressor().fit(x, rng.poisson(x[:, 0])).predict_distribution([[0.7], [3.0]])
    >>> d.mean().round().tolist(), d.cdf(-1).tolist(), d.ppf(0.05)[0].item()
    ([1.0, 3.0], [0.0, 0.0], 0.0)
    """

    outlook: Outlook
    support: Support
    shapes: tuple[Shape, ...]
    shape_of: Ints
    n_jobs: int | None = 1

    def __len__(self) -> int:
        return len(self.shape_of)

    def __repr__(self) -> str:
        return f"<PredictiveDistribution of {len(self):,} labels>"

    def __getitem__(self, items: Any) -> Self:
        items = np.atleast_1d(np.arange(len(self))[items])
        return replace(self, outlook=self.outlook.take(items), shape_of=self.shape_of[items])

    @cached_property
    def _blocks(self) -> list[Ints]:
        members = (np.flatnonzero(self.shape_of == k) for k in np.unique(self.shape_of))
        return [block for items in members for block in in_blocks(items, _BLOCK)]

    def _curves(self, items: Ints) -> Curves:
        return self.shapes[self.shape_of[items[0]]].curves(self.outlook.take(items), self.support)

    @cached_property
    def _kept(self) -> list[Curves] | None:
        """Curves take a few kilobytes an item, so only those of a few items are kept."""
        return thread_map(self._curves, self._blocks, self.n_jobs) if len(self) <= 10 * _BLOCK else None

    def _ask(self, question: Callable[[Curves, Floats], Floats], values: Floats, width: int = 0) -> Floats:
        """The answers for `values`, which have a row for each item or one for all."""
        kept, blocks, answers = self._kept, self._blocks, np.empty((len(self), width or values.shape[1]))

        def answer(k: int) -> None:
            curves = self._curves(blocks[k]) if kept is None else kept[k]
            answers[blocks[k]] = question(curves, values if len(values) == 1 else values[blocks[k]])

        thread_map(answer, range(len(blocks)), self.n_jobs)
        return answers

    def _thresholds(self, threshold: Any) -> Floats:
        values = np.asarray(threshold)
        if values.dtype.kind not in "biuf" or values.ndim > 2 or np.isnan(values).any():
            raise ValueError(f"threshold must be a number, or one for each row, not {threshold!r:.60}.")
        if values.ndim and values.shape[:-1] != (1,):
            check_length(values, len(self), "threshold")
        return values.astype(float).reshape(len(values) if values.ndim else 1, -1)

    def _cdf(self, thresholds: Floats) -> Floats:
        return self._ask(Curves.cdf, thresholds)

    def _ppf(self, levels: Floats) -> Floats:
        return self._ask(Curves.ppf, levels)

    @cached_property
    def _moments(self) -> Floats:
        return self._ask(lambda curves, _: curves.moments(), np.zeros((1, 2)))

    def mean(self) -> Floats:
        """The distribution's own mean. It is close to what `predict` gives, but not equal to it."""
        return self._moments[:, 0].copy()

    def std(self) -> Floats:
        """The distribution's own standard deviation."""
        return self._moments[:, 1].copy()

    def cdf(self, threshold: Any) -> Floats:
        """The chance that the label is at most `threshold`: one number, or one for each item.

        For several at once, pass a matrix with a row for each item or one row for all, as in `[[0, 1, 2]]`.
        """
        chances = self._cdf(self._thresholds(threshold))
        return chances if np.ndim(threshold) == 2 else chances[:, 0]

    def sf(self, threshold: Any) -> Floats:
        """The chance that the label is strictly greater than `threshold`, which is given as for `cdf`."""
        return 1 - self.cdf(threshold)

    def ppf(self, quantiles: Any) -> Floats:
        """The least labels at which `cdf` reaches these levels: shape (n_items, n_levels), or (n_items,)."""
        levels = np.asarray(quantiles)
        if levels.dtype.kind != "f" or levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(
                f"quantiles must lie between 0 and 1, such as [0.1, 0.9], not {quantiles!r:.60}."
            )
        values = self._ppf(levels.astype(float).reshape(1, -1))
        return values if levels.ndim else values[:, 0]

    def interval(self, coverage: float = 0.9) -> Floats:
        """The quantiles that leave equal tails, shape (n_items, 2). On point masses they cover more."""
        self.outlook.base.interval(coverage)  # Whether there were enough labels to calibrate it.
        return self._ppf(np.array([[1 - coverage, 1 + coverage]]).round(15) / 2)

    def sample(self, n: int = 1, random_state: Any = 0) -> Floats:
        """Draws, shape (n_items, n). Those of different items are independent."""
        if not isinstance(n, Integral) or n < 1:
            raise ValueError(f"n must be a whole number of 1 or more, not {n!r}.")
        levels = 1 - np.random.default_rng(random_state).random((len(self), n))
        return self._ask(Curves.ppf, levels)

    def _labels(self, y: Any) -> Floats:
        labels = check_labels(np.full(len(self), y) if np.ndim(y) == 0 else y, len(self))
        if labels.size != len(self):
            raise ValueError(f"y has shape {labels.shape}: pass one label for each item.")
        return labels.reshape(-1, 1)

    def crps(self, y: Any) -> Floats:
        """The continuous ranked probability score of each item's label, in its units. Lower is better."""
        return self._ask(Curves.crps, self._labels(y))[:, 0]

    def pit(self, y: Any, random_state: Any = 0) -> Floats:
        """The level of each item's label, which is uniform if the distributions are right.

        A label on a point mass or a grid spans a range of levels, and gets a random one of them.
        """
        labels = self._labels(y)
        low, high = self._cdf(np.hstack([self.support.below(labels), labels])).T
        return low + np.random.default_rng(random_state).random(len(low)) * (high - low)


class ScaledErrors(PredictiveDistribution):
    """What a model from a file of format 1 predicts: one shape of error, stretched to each item."""

    @classmethod
    def of(cls, base: LocationScale) -> Self:
        ones = np.ones(len(base.center))
        return cls(
            Outlook(base, ones, base.center[:, None]), Support(*base.bounds), (), np.zeros(len(ones), int)
        )

    def _curves(self, items: Ints) -> Curves:
        knots = self.outlook.base.take(items).ppf(LEVELS)
        return Curves(knots, np.broadcast_to(np.r_[0, LEVELS[1:-1], 1], knots.shape), self.support)

    def _cdf(self, thresholds: Floats) -> Floats:
        return 1 - np.column_stack([self.outlook.base.sf(column) for column in thresholds.T])

    def _ppf(self, levels: Floats) -> Floats:
        return self.outlook.base.ppf(levels[0])

    def interval(self, coverage: float = 0.9) -> Floats:
        return self.outlook.base.interval(coverage)
