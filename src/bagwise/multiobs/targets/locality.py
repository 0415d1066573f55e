"""How to take the mean out of the labels: by a model, by neighbours in a learned distance, or by both."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.learners.features import Features
from bagwise.learners.splines.fitting import fit_splines
from bagwise.learners.splines.learner import coded
from bagwise.multiobs.design.points import MANY_POINTS, DesignPoints
from bagwise.multiobs.sampling.contrasts import (
    Contrast,
    Stencil,
    Trial,
    at_zero_distance,
    clear_excess,
    least_risky,
    stencils,
    try_contrast,
)
from bagwise.multiobs.sampling.distance import learn_scales, most_neighbors, scaled
from bagwise.multiobs.sampling.neighbors import NeighborTree
from bagwise.multiobs.targets.centers import Center, Centers, share_left_by_trees
from bagwise.multiobs.targets.mismatch import (
    JUMP_NEIGHBORS,
    MAX_JUMP_COLUMNS,
    misfit_limits,
    misfits,
    mismatch_by_reach,
    safe_reach,
    shows_jumps,
)
from bagwise.runtime.threads import thread_map

_PROBES = 10_000
_SHARING = 0.22
_ROWS_PER_TASK = 16_384
_COMPARED_CLASSES = 12
_PILOT_POINTS = 20_000
_SCREENED_POINTS = 500


@dataclass(frozen=True, eq=False)
class Layout:
    """The points under one distance, with the nearest neighbours of the probed ones."""

    scales: Floats
    tree: NeighborTree
    probes: Ints
    distances: Floats
    nearest: Ints

    def take(self, kept: Bools) -> Layout:
        """With some of the probes."""
        return Layout(self.scales, self.tree, self.probes[kept], self.distances[kept], self.nearest[kept])

    def contrasts(self) -> dict[Stencil, Contrast]:
        options = stencils(self.tree.points.shape[1], self.nearest.shape[1])
        return {option: Contrast.around(self.tree, self.probes, self.nearest, option) for option in options}


type Laid = list[tuple[Layout, dict[Stencil, Contrast]]]


def lay_out(points: DesignPoints, X: Floats, scales: Floats, probes: Ints, k: int = 40) -> Layout:
    tree, groups = (
        NeighborTree(scaled(X, scales), points.rng()),
        points.groups,
    )
    k = min(k, most_neighbors(len(points), groups))
    return Layout(scales, tree, probes, *tree.neighbors(probes, k, groups, quick=True, n_jobs=points.n_jobs))


@dataclass(frozen=True, eq=False)
class Choice:
    """Subtract the `center`, if any, and then contrast with neighbours, if there is a `stencil`."""

    center: Center | None
    layout: Layout
    stencil: Stencil | None
    trial: Trial

    def take(self, kept: Bools) -> Choice:
        return Choice(
            self.center,
            self.layout.take(kept),
            self.stencil,
            replace(self.trial, squares=self.trial.squares[kept]),
        )


def _coordinates(features: Features) -> tuple[Floats, Ints]:
    """The dense columns and their sources, but with each category as one column of codes.

    Codes lie further apart than near neighbours do, so those share their category.
    """
    dense, plain = features.views["dense"], features.views["plain"]
    categories = plain[features.categorical[plain]]
    columns = np.r_[dense[~np.isin(features.sources[dense], features.sources[categories])], categories]
    return np.nan_to_num(features.values[:, columns], nan=-1.0), features.sources[columns]


def _misfits_around(X: Floats, values: Floats, rows: Ints, distances: Floats, nearest: Ints) -> Floats:
    return misfits(X, values, nearest)


class Locality:
    """Tries the ways to estimate the noise at each point, and keeps the one with the least expected error.

    Points are `usable` if they are well matched, and any centre that is subtracted has not seen their labels.
    """

    def __init__(self, centers: Centers, center: bool | None) -> None:
        self.points = points = centers.points
        self.centers, self.sizes = centers, points.sets.sizes
        spread = (centers.means - centers.means[0]).std(axis=0)
        self._units = np.ones(len(spread)) if centers.classes else np.where(spread > 0, spread, 1)
        smooth = None if center is False else centers.smooth
        known = np.arange(len(self.sizes)) if smooth is None else np.flatnonzero(smooth.known)
        probes = points.rng().choice(known, min(len(known), _PROBES), replace=False)
        start, groups = self._compared(None if centers.classes else smooth), points.groups
        X, self.sources = _coordinates(points.features)
        found = learn_scales(X, start, self.sizes, groups, points.rng())
        layouts = thread_map(lambda scales: lay_out(points, X, scales, probes), found, points.n_jobs)
        laid = [(layout, layout.contrasts()) for layout in layouts]
        self._matched = self._away_from_jumps(smooth, *laid[0])
        if not self._matched.all():
            layouts = [layout.take(self._matched[probes]) for layout in layouts]
            laid = [(layout, layout.contrasts()) for layout in layouts]
        self._choices = [] if center else self._try(None, laid)
        if smooth is not None:
            self._try_centers(smooth, laid)
        self.choice = self._best()
        self._matched &= self._within_reach()
        self.matched_share = float(self._matched.mean())
        self.usable = self._matched & (True if self.choice.center is None else self.choice.center.known)

    def _try_centers(self, smooth: Center, laid: Laid) -> None:
        centers = self.centers
        self._choices += self._try(smooth, laid)
        if not self._best().layout.scales.all() and self._best().stencil and (additive := centers.additive()):
            self._choices += self._try(additive, laid)
        centers.spared = centers.fitted is None and self._neighbors_suffice(self._best())
        if not centers.spared and not np.array_equal(centers.full().values, smooth.values):
            self._choices += self._try(centers.full(), laid)

    def _best(self) -> Choice:
        return self._choices[
            least_risky([choice.trial for choice in self._choices], len(self.sizes), len(self.sources))
        ]

    def _everywhere(self, layout: Layout, k: int, function: Callable[[Ints, Floats, Ints], Any]) -> list[Any]:
        """`function` of blocks of points in the tree's order, with their k nearest: distances, numbers."""
        tree, points = layout.tree, self.points

        def apply(rows: Ints) -> Any:
            return function(rows, *tree.neighbors(rows, k, points.groups, quick=True))

        return thread_map(
            apply, np.array_split(tree.order, 1 + len(tree.order) // _ROWS_PER_TASK), points.n_jobs
        )

    def _away_from_jumps(
        self, smooth: Center | None, layout: Layout, contrasts: dict[Stencil, Contrast]
    ) -> Bools:
        X, nearest, matched = (
            layout.tree.points,
            layout.nearest[:, :JUMP_NEIGHBORS],
            np.ones(len(self.sizes), bool),
        )
        if self.centers.classes or X.shape[1] > MAX_JUMP_COLUMNS or len(nearest) < _SCREENED_POINTS:
            return matched
        for column, left in zip(self._compared(None).T, self._compared(smooth).T, strict=True):
            if nearest.shape[1] < JUMP_NEIGHBORS or not shows_jumps(X, left, nearest):
                continue
            squares = [
                try_contrast(c, column[:, None], self.sizes).squares / self.sizes[c.rows]
                for c in contrasts.values()
            ]
            probed = misfits(X, column, nearest), squares[0], min(squares, key=np.mean)
            if (limits := misfit_limits(layout.probes, *probed, partial(smoothed, self.points))) is not None:
                found = self._everywhere(layout, JUMP_NEIGHBORS, partial(_misfits_around, X, column))
                matched &= np.concatenate(found)[layout.tree.positions] <= limits
        return matched | (matched.mean() < 0.3)

    def _within_reach(self) -> Bools | bool:
        """Which points are dense enough for their neighbours, or a model, to follow the mean."""
        choice, layout = self.choice, self.choice.layout
        rivals = [other for other in self._choices if other.layout is layout and other.stencil]
        if self.centers.classes or len(layout.probes) < _SCREENED_POINTS or not rivals:
            return True
        stencil = choice.stencil or min(rivals, key=lambda other: other.trial.squares.mean()).stencil
        assert stencil is not None
        k, squares, least_rise = stencil.n_neighbors, choice.trial.squares, 2.0 if choice.center else 0.5
        reaches = layout.distances[:, k - 1]
        dense, farthest = (
            reaches <= np.median(reaches),
            reaches > max(2 * np.median(reaches), np.quantile(reaches, 0.99)),
        )
        if not farthest.any() or not squares[farthest].mean() > (1 + least_rise) * squares[dense].mean() > 0:
            return True
        asked = layout.probes[dense][:1000]
        curve = mismatch_by_reach(layout.tree.points, self._compared(None), self.sizes, stencil, asked)
        limit = safe_reach(curve, reaches, squares, least_rise)
        if np.isinf(limit):
            return True
        reaches = np.concatenate(self._everywhere(layout, k, lambda _, distances, __: distances[:, -1]))
        within = reaches[layout.tree.positions] <= limit
        self._choices = [other.take(within[layout.probes]) for other in self._choices]
        self.choice = choice.take(within[layout.probes])
        return within

    def _neighbors_suffice(self, best: Choice) -> bool:
        """Whether a better model of the mean would add nothing, to centre labels or to predict noise."""
        stencil, layout, squares = best.stencil, best.layout, best.trial.squares
        if stencil is None or len(squares) < _SCREENED_POINTS or not squares.any():
            return False
        plain = min(choice.trial.squares.mean() for choice in self._choices if choice.stencil is None)
        # Neighbours settle the matter only in a few columns, and where a model is dear or far behind.
        dear = len(self.sizes) > MANY_POINTS
        if layout.tree.points.shape[1] > 3 or squares.mean() > (0.97 if dear else 0.3) * plain:
            return False
        if squares.mean() < 0.05 * plain and layout.tree.points.shape[1] == len(self.sources):
            return not self._follows_mean(best)
        others = (
            c
            for c in self._choices
            if c.layout is layout and c.stencil and c.stencil.degree >= stencil.degree
        )
        level = any(
            c.stencil != stencil and abs(c.trial.squares.mean() / squares.mean() - 1) < 0.03 for c in others
        )
        if not level or self._follows_mean(best):
            return False
        left = Contrast.around(layout.tree, layout.probes, layout.nearest, stencil).differences(
            self._compared(best.center)
        )
        return all(share_left_by_trees(self.points, layout.probes, column) > 0.995 for column in left.T)

    def _follows_mean(self, choice: Choice) -> bool:
        """Whether the size of the noise goes with the local mean, or with its distance from the usual."""
        local, sizes = (
            self._compared(None)[choice.layout.nearest[:, :8]].mean(axis=1),
            choice.trial.squares**0.25,
        )
        shapes = np.hstack([local, np.abs(local - local.mean(axis=0))])
        shapes, sizes = shapes - shapes.mean(axis=0), sizes - sizes.mean()
        return bool(
            (np.abs(sizes @ shapes) > 0.15 * np.linalg.norm(sizes) * np.linalg.norm(shapes, axis=0)).any()
        )

    def _left(self, center: Center | None) -> Floats:
        return self.centers.means - (self.centers.means[0] if center is None else center.values)

    def _compared(self, center: Center | None) -> Floats:
        return np.ascontiguousarray((self._left(center) / self._units)[:, :_COMPARED_CLASSES])

    def _try(self, center: Center | None, laid: Laid) -> list[Choice]:
        values, first = self._compared(center), laid[0][0]
        excess = 0 if center is None else center.excess[first.probes, :_COMPARED_CLASSES]
        plain = Trial((values[first.probes] ** 2 / (1 + excess)).sum(axis=1) * self.sizes[first.probes])
        return [Choice(center, first, None, plain)] * (center is not None) + [
            Choice(center, layout, stencil, try_contrast(contrast, values, self.sizes))
            for layout, contrasts in laid
            for stencil, contrast in contrasts.items()
        ]

    def plain_neighbors_suffice(self) -> bool:
        """Whether a few nearest labels, with no polynomial, match about as well as the choice does."""
        choice = self.choice
        plain = [
            c
            for c in self._choices
            if (c.center, c.layout.tree) == (choice.center, choice.layout.tree) and c.stencil
        ]
        nearest = max(
            (c for c in plain if c.stencil in (Stencil(1), Stencil(4))), key=lambda c: c.trial.squares.mean()
        )
        return choice.stencil is not None and bool(
            nearest.trial.squares.mean() < 1.1 * choice.trial.squares.mean()
        )

    def remaining_bias(self) -> tuple[float, float]:
        """The share of the chosen average that closer neighbours or another candidate show to be mismatch,
        and the least share that closer neighbours could have shown."""
        choice, layout, values = self.choice, self.choice.layout, self._compared(self.choice.center)
        if not (chosen := choice.trial.squares).any():
            return 0.0, 0.0
        excess = max(clear_excess(chosen, other.trial.squares) for other in self._choices)
        closest = at_zero_distance(
            values, layout.probes, layout.distances[:, :10], layout.nearest[:, :10], self.sizes
        )
        if choice.stencil is None or not choice.stencil.degree:
            excess = max(excess, clear_excess(chosen, closest))
        least = 2 * np.std(chosen - closest) / np.sqrt(len(chosen))
        return float(np.clip(excess / chosen.mean(), 0, 1)), float(least / chosen.mean())

    def noise(self) -> Floats:
        """For each point and target, a draw with mean zero and the variance of one label."""
        values, choice = self._left(self.choice.center), self.choice
        if choice.stencil is None:
            return values * np.sqrt(self.sizes[:, None] / (1 + self.excess))
        parts, positions = self._contrasts, choice.layout.tree.positions
        differences = np.concatenate([part.differences(values) for part in parts])[positions]
        return np.column_stack([self._own_share(column, parts) for column in differences.T])

    @property
    def excess(self) -> Floats:
        """The centre's, if its residuals are the noise."""
        center = self.choice.center
        return np.zeros((1, 1)) if center is None or self.choice.stencil else center.excess

    def local_means(self) -> Floats:
        """Each point's mean by the centre and its neighbours. Not even rounding reveals its own labels."""
        center = self.choice.center
        means = self.centers.means[:1] if center is None else center.values
        if self.choice.stencil is None:
            return means
        values = self._left(center)
        return (
            means
            + np.concatenate([part.around_rows(values) for part in self._contrasts])[
                self.choice.layout.tree.positions
            ]
        )

    def kept_of_cumulant(self, order: int) -> Floats:
        """The share of a label's cumulant that is left in each point's `noise`, which holds others too."""
        if self.choice.stencil is None:  # The effect of a level is about the mean of 1 / excess labels.
            squares = self.excess[:, 0] * np.ones(len(self.sizes))
            powers = (-1) ** order * squares.clip(max=1) ** (order - 1)
        else:
            weights = np.concatenate([part.weights for part in self._contrasts])[
                self.choice.layout.tree.positions
            ]
            squares, powers = (weights**2).sum(axis=1), ((-weights) ** order).sum(axis=1)
        return (1 + powers) / (1 + squares) ** (order / 2)

    @cached_property
    def _contrasts(self) -> list[Contrast]:
        """The chosen stencil around every point, in the tree's order."""
        layout, stencil = self.choice.layout, self.choice.stencil
        assert stencil is not None
        return self._everywhere(
            layout,
            stencil.n_neighbors,
            lambda rows, _, near: Contrast.around(layout.tree, rows, near, stencil).compact(),
        )

    def _own_share(self, differences: Floats, parts: list[Contrast]) -> Floats:
        """Differences scaled to the point's own noise, by a pilot of how much noisier its neighbours are."""
        positions = self.choice.layout.tree.positions
        variances: Floats = np.ones(len(differences))
        n_rounds = 1 if self.choice.trial.borrowed < 0.3 else 2
        for remaining in range(n_rounds, -1, -1):
            borrowed = np.concatenate([part.borrowed(variances / self.sizes) for part in parts])[positions]
            noise = differences / np.sqrt(1 / self.sizes + borrowed / variances)
            variances = self.pilot_variance(noise) if remaining else variances
        return noise

    def pilot_variance(self, noise: Floats) -> Floats:
        """A quick, smooth and positive estimate of the noise's relative variance at each point."""
        some, blocks = np.flatnonzero(self._matched)[:: 1 + len(noise) // _PILOT_POINTS], self.blocks()
        if not (squares := noise[some] ** 2).any():
            return np.ones(len(noise))
        return smoothed(self.points, some, squares / squares.mean(), None if blocks is None else blocks[some])

    def blocks(self) -> Ints | None:
        """Patches of points that are each other's neighbours, if that ties their targets together."""
        return None if self.choice.trial.borrowed < _SHARING else patches(self.choice.layout.tree.positions)


def patches(positions: Ints) -> Ints:
    """Runs of up to 64 points in a spatial order, aligned with the halvings of a tree."""
    n_patches = min(len(positions), 2 ** int(np.ceil(np.log2(max(32, len(positions) / 64)))))
    return positions * n_patches // len(positions)


def smoothed(points: DesignPoints, at: Ints, values: Floats, blocks: Ints | None = None) -> Floats:
    """Additive splines through values `at` some points, which are positive on average, at all points."""
    (X, sources), level = coded(points.features), values.mean()
    fit = fit_splines(
        X[at], values / level + 0.01, None, [], link="log", sources=sources, blocks=blocks, surfaces=False
    )
    return level * np.exp(fit.predictor.predict(X, points.n_jobs)[:, 0].clip(-10, 10))
