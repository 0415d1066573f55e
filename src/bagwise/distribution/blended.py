"""What `BagRegressor` and `BagClassifier` share: an ensemble for each size bracket."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.progress import report
from bagwise.data.segments import spread_positions
from bagwise.data.source import BagSource, as_source
from bagwise.distribution.base import BagEstimator, check_choice
from bagwise.distribution.brackets import Bracket, bracket_sizes, bracket_weights, brackets
from bagwise.distribution.explanation import ExplainMixin
from bagwise.distribution.influence import influences
from bagwise.distribution.representations.base import Labelled
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.points import dense_sets, in_memory, size_cap
from bagwise.distribution.representations.registry import plan_encoder
from bagwise.distribution.representations.statistics import BagStatistics, plan_statistics
from bagwise.distribution.stack import StackFit, fit_stack
from bagwise.distribution.training import Training
from bagwise.learners.crossfit import HoldOut, standardize, unit_weights
from bagwise.learners.features import Features
from bagwise.learners.linear.ridge import fit_ridge
from bagwise.learners.task import Task
from bagwise.runtime.threads import one_blas_thread

_EFFORTS = {"low": 0.4, "medium": 1.0, "high": 3.0}
_MANY_BAGS = 20_000
# Representations are learned, and brackets are fitted, on at most this many bags and values.
_SOME_BAGS, _SOME_CELLS, _BRACKET_POINTS = 2000, 2**20, 2048
# A bracket always tries these members, and any other that has this much weight on whole bags.
_ALWAYS, _EARNED = ("ridge on statistics", "ridge on screened columns", "lasso", "forest"), 0.1


def _survey(
    statistics: BagStatistics, some: Bags, sizes: Ints, positions: Ints, task: Task, owner: str
) -> tuple[Labelled, bool]:
    """`some` bags with what a linear model of their statistics misses; whether it needs their `sizes`.

    Those are the counts of points. An effective size also says how a sample's weights happened to fall.
    """
    encoder, rows = BagEncoder(statistics).fit(some, some, owner, 1)
    y, weights, size = task.y[positions], task.weights[positions], encoder.statistics.of_kind("log size")
    hold_out = HoldOut.of(task.validation).subset(positions, len(task))
    rows[:, size] = standardize(np.log(sizes)[:, None], weights)[0]
    fit = fit_ridge(rows, y, weights, hold_out)
    rows[:, size] = 0
    size_is_signal = len(size) > 0 and fit.error < 0.8 * fit_ridge(rows, y, weights, hold_out).error
    cap = size_cap(some.sizes, _SOME_CELLS // len(statistics.encoder.dense_sources))
    sets = dense_sets(statistics.encoder, some.sample(cap, statistics.seed), owner)
    trains = [np.isin(positions, train) for train, _ in task.folds]
    return Labelled(
        sets, y, np.nan_to_num(y - fit.held_out), weights, hold_out.groups, trains
    ), size_is_signal


def _within_sizes(encoder: BagEncoder, rows: Floats) -> BagEncoder:
    return replace(encoder, statistics=encoder.statistics.within_sizes(rows))


class BlendedEstimator(ExplainMixin, BagEstimator):
    """`stacks_[i]` is the ensemble for bags of `ladder_[i]` points; the first also serves all larger ones."""

    effort: str
    n_jobs: int | None
    verbose: bool

    @one_blas_thread()
    def _fit_stacks(self, data: Training, y: Floats, loss: str) -> list[StackFit]:
        """`y` has a column per output."""
        check_choice(self.effort, "effort", *_EFFORTS)
        source, seed, n, effort = data.source, data.seed, len(data.source), _EFFORTS[self.effort]
        folds, weights = data.validation.folds(3 if n > _MANY_BAGS else 5), unit_weights(data.weights, n)
        task = Task(
            Features.of(y[:, :0]), y, weights, data.validation, folds, loss, effort=effort, n_jobs=self.n_jobs
        )
        report(self.verbose, f"Summarising {n:,} bags of {source.sizes.sum():,} points")
        statistics, sample = plan_statistics(source, seed, y=y, weights=weights)
        positions = spread_positions(n, _SOME_BAGS, seed)
        some = sample if len(positions) == n else sample.take(positions)
        labelled, size_is_signal = _survey(
            statistics, some, source.sizes[positions], positions, task, self._name
        )
        encoder = plan_encoder(statistics, sample, self._name, effort=effort, labelled=labelled)
        encoder, rows = encoder.fit(source, sample, self._name, self.n_jobs)
        # Where the size itself predicts the label, as for a total, a small bag is not a thinned large one.
        self.ladder_: Floats = np.ones(1)
        if source.sampled and not size_is_signal:
            encoder = _within_sizes(encoder, rows)
            self.ladder_ = bracket_sizes(source, min(statistics.n_points, _BRACKET_POINTS))
        task = replace(task, features=encoder.features(rows))
        top = fit_stack(encoder, task, source.effective_sizes, verbose=self.verbose)
        fits = [
            top,
            *(self._fit_bracket(top, each) for each in brackets(some, positions, self.ladder_, seed)),
        ]
        self.encoder_, self.weighted_ = statistics.encoder, sample.weights is not None
        self.stacks_ = tuple(fit.stack for fit in fits)
        self.members_ = dict(sorted(top.ensemble.shares.items(), key=lambda member: -member[1]))
        self.member_errors_ = top.relative_errors()
        return fits

    def _fit_bracket(self, top: StackFit, bracket: Bracket) -> StackFit:
        report(self.verbose, f"Fitting for bags of {bracket.bags.sizes.max():,} points")
        encoder, rows = top.stack.encoder.fit(bracket.bags, bracket.bags, self._name, self.n_jobs)
        task = replace(top.task.take(bracket.origins, encoder.features(rows)), effort=top.task.effort / 2)
        idle = [
            name for name, share in top.ensemble.shares.items() if share < _EARNED and name not in _ALWAYS
        ]
        return fit_stack(_within_sizes(encoder, rows), task, bracket.bags.effective_sizes, without=idle)

    def _votes(self, source: BagSource) -> Iterator[tuple[int, Ints, Floats, Floats]]:
        """A bracket, some bags that have weight on it, their rows, and its members' votes."""
        start = 0
        for summaries in self.stacks_[0].encoder.in_blocks(source, self._name, self.n_jobs):
            for step, weights in enumerate(bracket_weights(self.ladder_, summaries.sizes).T):
                if len(bags := np.flatnonzero(weights)):
                    stack = self.stacks_[step]
                    rows = stack.encoder.rows(
                        summaries if len(bags) == len(weights) else summaries.take(bags)
                    )
                    yield step, start + bags, rows, stack.blend.terms(rows, self.n_jobs)
            start += len(summaries.sizes)

    def _finish(self, step: int, blend: Floats) -> Floats:
        """What a bracket predicts, from its blend."""
        return blend

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self, "stacks_")
        source = as_source(X)
        weights = bracket_weights(self.ladder_, source.effective_sizes)
        outputs = np.zeros((len(source), len(self.stacks_[0].blend.offset)))
        for step, bags, _, votes in self._votes(source):
            outputs[bags] += weights[bags, step, None] * self._finish(step, self.stacks_[step].combine(votes))
        return outputs

    def _point_scores(self, X: Any) -> list[Floats]:
        """For each bag, its outputs plus each point's influence on the blend."""
        source, scores = as_source(X), list[Floats]()
        outputs, weights = self._outputs(source), bracket_weights(self.ladder_, source.effective_sizes)
        for bags in in_memory(source):
            span = slice(len(scores), len(scores) + len(bags))
            rates = influences(self.stacks_, weights[span], bags, self._name, self.n_jobs)
            scores += np.split(outputs[span].repeat(bags.sizes, axis=0) + rates, bags.offsets[1:-1])
        return scores
