"""What is learned from a bounded part of the training bags, before the one pass over all their points."""

from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.outliers import natural_bounds
from bagwise.data.segments import spread_positions
from bagwise.data.source import BagSource
from bagwise.distribution.learned.additive import slopes_beside_splines
from bagwise.distribution.learned.examples import Examples, SetFunction
from bagwise.distribution.learned.gathering import Models, choose_bags, gather
from bagwise.distribution.learned.registry import learn
from bagwise.distribution.representations.base import Labelled, Representation
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.points import dense_sets, size_cap
from bagwise.distribution.representations.statistics import BagStatistics
from bagwise.distribution.totals import Totals, amounts, error_as_total
from bagwise.learners.crossfit import HoldOut, standardize, unit_weights
from bagwise.learners.linear.ridge import fit_ridge
from bagwise.learners.task import Task
from bagwise.runtime.devices import HOST, Device

# Columns are screened, and brackets are fitted, on at most this many bags and values.
_SOME_BAGS, _SOME_CELLS = 2000, 2**20
# Set functions have a head for each output, and need some bags to be judged on.
_MOST_OUTPUTS, _FEWEST_BAGS = 12, 20
# See `error_as_total`. Before anything is learned a total must win clearly; after that, a tie goes to it.
# Weights may merely go with the values, as a survey's do, so a total of weights must always win clearly; and
# overwhelmingly where their sums differ by the luck of sampling alone, which they then help to correct.
_OVERWHELMING, _CLEAR, _TIED = 0.1, 0.6, 1.02


@dataclass(frozen=True)
class Findings:
    """The `task`, in rates where there are `totals`; and whether a linear model needs the bags' sizes."""

    task: Task
    totals: Totals | None
    labelled: Labelled
    learned: dict[str, Representation]
    size_is_signal: bool


class Survey:
    """`some` of the bags, at these `positions`, with their statistics; and examples for set functions."""

    def __init__(
        self,
        source: BagSource,
        statistics: BagStatistics,
        sample: Bags,
        task: Task,
        owner: str,
        device: Device = HOST,
    ) -> None:
        self.device = device
        self.source, self.statistics, self.owner, n = source, statistics, owner, len(source)
        self.positions = spread_positions(n, _SOME_BAGS, task.seed)
        self.some = sample if len(self.positions) == n else sample.take(self.positions)
        self.hold_out = HoldOut.of(task.validation).subset(self.positions, n)
        encoder, self.rows = BagEncoder(statistics).fit(self.some, self.some, owner, task.n_jobs, device)
        self.size = encoder.statistics.of_kind("log size")
        self.rows[:, self.size] = 0
        self.means = self.rows[:, encoder.statistics.of_kind("mean", "untamed mean", "spread", "share")]
        self.chosen = choose_bags(statistics, source.sizes, self.positions)
        if len(self.chosen) < n:
            source, sample = source.take(self.chosen), sample.take(self.chosen)
        self.sets, self.models = gather(source, sample, statistics, owner), Models.of(task.folds, self.chosen)

    def _linear(self, task: Task, with_size: bool = True) -> tuple[Floats, float]:
        """Held-out residuals and error. The size is the count, as an effective one tells of the weights."""
        y, weights, rows = task.y[self.positions], task.weights[self.positions], self.rows.copy()
        if with_size:
            rows[:, self.size] = standardize(np.log(self.source.sizes[self.positions, None]), weights)[0]
        fit = fit_ridge(rows, y, weights, self.hold_out)
        return y - fit.held_out, fit.error

    def _examples(self, task: Task, residuals: Floats) -> Examples:
        known = np.full(task.y.shape, np.nan)
        known[self.positions] = residuals
        return Examples(
            self.sets,
            task.y[self.chosen],
            known[self.chosen],
            task.weights[self.chosen],
            self.models.trains,
            self.models.tests,
            self.statistics.encoder.dense_sources,
            classes=task.loss == "brier",
            effort=task.effort,
            seed=task.seed,
        )

    def _totals(self, task: Task, features: Floats, positions: Ints, margin: float) -> Totals | None:
        """From features of the bags at these positions."""
        if not features.size:
            return None
        given = (
            task.y[positions],
            task.weights[positions],
            HoldOut.of(task.validation).subset(positions, len(task)),
        )
        options = [amounts(self.source, by_weight) for by_weight in (False, True)]
        options = options[: 1 + (not np.allclose(options[0], options[1]))]
        luck = np.mean(1 / self.source.effective_sizes - 1 / options[0])
        for_weights = _CLEAR if np.log(options[-1]).var() > 4 * luck else _OVERWHELMING
        errors = [
            error_as_total(features, given[0], n[positions], *given[1:], most)
            for n, most in zip(options, (margin, for_weights), strict=False)
        ]
        by_weight = bool(np.argmin(np.sum(errors, axis=1)))
        if not (summed := errors[by_weight] < 1).any():
            return None
        low = np.where(summed, natural_bounds(task.y)[0], -np.inf)
        totals = Totals(summed, by_weight, np.zeros((2, len(summed))), low)
        rates = self._examples(_in_rates(task, totals, self.source), 0 * task.y[self.positions])
        lines = options[by_weight][self.chosen, None] ** [-1, -0.5]
        return replace(totals, offsets=summed * slopes_beside_splines(rates, lines))

    def _study(self, task: Task, totals: Totals | None) -> tuple[Findings, Floats]:
        """And held-out features of the examples, from what was learned."""
        task = task if totals is None else _in_rates(task, totals, self.source)
        (residuals, error), n_outputs = self._linear(task), task.y.shape[1]
        size_is_signal = totals is None and len(self.size) > 0 and error < 0.8 * self._linear(task, False)[1]
        examples, encoder = self._examples(task, residuals), self.statistics.encoder
        n_bags, fewest_trained = len(self.sets), examples.trains.sum(axis=1).min()
        enough = fewest_trained >= 2 and _FEWEST_BAGS <= n_bags < len(self.sets.points)
        found, held_out = dict[str, SetFunction](), examples.y[:, :0]
        if enough and n_outputs <= _MOST_OUTPUTS:
            found, held_out = learn(examples, task.n_jobs, self.device)
        cap = size_cap(self.some.sizes, _SOME_CELLS // len(encoder.dense_sources))
        sets = dense_sets(encoder, self.some.sample(cap, task.seed), self.owner)
        y, weights = task.y[self.positions], task.weights[self.positions]
        trains = [np.isin(self.positions, train) for train, _ in task.folds]
        labelled = Labelled(sets, y, np.nan_to_num(residuals), weights, self.hold_out.groups, trains)
        learned = {name: self.models.representation(each, n_outputs) for name, each in found.items()}
        return Findings(task, totals, labelled, learned, size_is_signal), held_out

    def findings(self, task: Task, may_be_total: bool) -> Findings:
        """A total that the statistics do not show may show in what was learned, which is then redone."""
        if not may_be_total:
            return self._study(task, None)[0]
        findings, scores = self._study(task, self._totals(task, self.means, self.positions, _CLEAR))
        if findings.totals is not None:
            return findings
        both, here, there = np.intersect1d(self.positions, self.chosen, return_indices=True)
        # A score must not drown among many columns.
        scores = np.nan_to_num(scores[there] - np.nanmean(scores, axis=0))
        scores = max(3, self.means.shape[1] ** 0.5) * standardize(scores, task.weights[both])[0]
        totals = self._totals(task, np.hstack([self.means[here], scores]), both, _TIED)
        return findings if totals is None else self._study(task, totals)[0]


def _in_rates(task: Task, totals: Totals, source: BagSource) -> Task:
    """A rate is known the better, the more points it is a mean of."""
    scales = totals.scales(source)
    weights = unit_weights(task.weights * scales.min(axis=1), len(task))
    return replace(task, y=totals.rates(task.y, scales), weights=weights)
