"""What `BagRegressor` and `BagClassifier` share: fitting a ladder of blends, and running it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.progress import report
from bagwise.data.source import BagSource, as_source
from bagwise.distribution.base import BagEstimator, check_choice
from bagwise.distribution.encoding import dense_sets, fair_sample, in_memory, size_cap, spread_positions
from bagwise.distribution.explanation import ExplainMixin
from bagwise.distribution.features import BagFeatures, plan_bag_features
from bagwise.distribution.influence import influences
from bagwise.distribution.ladder import ladder_sizes, ladder_weights, rungs
from bagwise.distribution.relevance import telling_columns
from bagwise.distribution.stack import StackFit, fit_stack, training_rows
from bagwise.distribution.task import Task
from bagwise.distribution.training import Training
from bagwise.distribution.views import Views, choose_words, ensemble_map, focused_map
from bagwise.learners.crossfit import standardize
from bagwise.learners.ridge import fit_ridge
from bagwise.runtime.threads import one_blas_thread

_EFFORTS = {"low": 0.4, "medium": 1.0, "high": 3.0}
# Telling columns are looked for, and rungs are fitted, on at most this many bags and values.
_SOME_BAGS, _SOME_CELLS = 2000, 2**20
# A rung always tries these members, and any other that has this much weight at the top.
_RUNG_MEMBERS = ("ridge on statistics", "kernels on telling columns", "lasso", "smooth forest")
_EARNED, _RUNG_POINTS = 0.1, 2048


@dataclass(frozen=True)
class Step:
    """One step of the ladder as it was fitted: the blend, its task, and its bags' effective sizes."""

    fit: StackFit
    task: Task
    sizes: Floats


def _survey(
    features: BagFeatures, some: Bags, sizes: Ints, positions: Ints, task: Task, owner: str
) -> tuple[list[tuple[int, ...]], bool]:
    """Which columns tell what a linear model of the statistics misses; whether that model needs the size.

    That is the count of points. An effective size also says how a sample's weights happened to fall.
    """
    summaries = features.summarise(some, some, features.means, owner, False, 1)
    features, y, weights = features.standardised(summaries), task.y[positions], task.weights[positions]
    rows, size = features.rows(summaries), features.of_kind("log size")
    hold_out = task.hold_out.subset(positions, len(task.y))
    rows[:, size] = standardize(np.log(sizes)[:, None], weights)[0]
    fit = fit_ridge(rows, y, weights, hold_out)
    rows[:, size] = 0
    size_is_signal = len(size) > 0 and fit.error < 0.8 * fit_ridge(rows, y, weights, hold_out).error
    cap = size_cap(some.sizes, _SOME_CELLS // len(features.encoder.dense_sources))
    sets = dense_sets(features.encoder, some.sample(cap, features.seed), owner)
    residuals = weights[:, None] * np.nan_to_num(y - fit.held_out)
    return telling_columns(sets, residuals, hold_out.groups), size_is_signal


def _within_sizes(views: Views, rows: Floats) -> Views:
    """These views, with a new bag's size held within that of the rows: a chance slope must not run on."""
    features, size = views.features, views.features.of_kind("log size")
    low, high = features.low.copy(), features.high.copy()
    low[size], high[size] = rows[:, size].min(axis=0), rows[:, size].max(axis=0)
    return replace(views, features=replace(features, low=low, high=high))


class BlendedEstimator(ExplainMixin, BagEstimator):
    """`stacks_[i]` is the blend for bags of `ladder_[i]` points; the first also serves all larger ones."""

    effort: str
    n_jobs: int | None
    verbose: bool

    @one_blas_thread()
    def _fit_ladder(self, data: Training, y: Floats, loss: str) -> list[Step]:
        """`y` has a column per output."""
        check_choice(self.effort, "effort", *_EFFORTS)
        source, seed, n, effort = data.source, data.seed, len(data.source), _EFFORTS[self.effort]
        task = Task.plan(data, y, loss=loss, effort=effort, n_jobs=self.n_jobs, verbose=self.verbose)
        report(self.verbose, f"Summarising {n:,} bags of {source.sizes.sum():,} points")
        features, sample = plan_bag_features(source, seed, y=y, weights=task.weights)
        positions = spread_positions(n, _SOME_BAGS, seed)
        some = sample if len(positions) == n else sample.take(positions)
        subsets, size_is_signal = _survey(
            features, some, source.sizes[positions], positions, task, self._name
        )
        views = self._draw_views(features, sample, subsets, task)
        views, rows = training_rows(views, source, sample, self._name, self.n_jobs)
        # Where the size itself predicts the label, as for a total, a small bag is not a thinned large one.
        ladder: Floats = np.ones(1)
        if source.sampled and not size_is_signal:
            views, ladder = (
                _within_sizes(views, rows),
                ladder_sizes(source, min(features.n_points, _RUNG_POINTS)),
            )
        steps = [Step(fit_stack(views, rows, task), task, source.effective_sizes)]
        steps += self._fit_rungs(views, steps[0], some, positions, ladder)

        top = steps[0].fit
        self.encoder_, self.weighted_ = features.encoder, sample.weights is not None
        self.ladder_, self.stacks_ = ladder, tuple(step.fit.stack for step in steps)
        self.members_ = dict(sorted(top.shares.items(), key=lambda member: -member[1]))
        self.member_errors_ = top.errors
        return steps

    def _draw_views(
        self, features: BagFeatures, sample: Bags, subsets: list[tuple[int, ...]], task: Task
    ) -> Views:
        sets = dense_sets(features.encoder, fair_sample(sample, task.seed, 50_000), self._name)
        # With very many bags the views narrow, so that a row for each still fits in memory.
        width = int(np.clip(2**26 // len(sample), 64, 512) * task.effort)
        return Views(
            features,
            ensemble_map(sets.draw(500, task.seed), width, task.seed),
            focused_map(subsets, sets.points.shape[1], width, task.seed),
            choose_words(sets, 32 if width > 100 else 16, task.seed),
        )

    def _fit_rungs(
        self, views: Views, top: Step, some: Bags, positions: Ints, ladder: Floats
    ) -> Iterator[Step]:
        task, stack = top.task, top.fit.stack
        weights = dict(zip((m.name for m in stack.members), stack.weights.max(axis=0), strict=True))
        earned = sorted((name for name in weights if weights[name] >= _EARNED), key=weights.__getitem__)
        processes = [name for name in earned if name.startswith("process")]  # They are costly: one will do.
        only = {*_RUNG_MEMBERS, *(name.removesuffix(", median") for name in earned)} - set(processes[:-1])
        for rung in rungs(some, positions, ladder, task.seed):
            report(self.verbose, f"Fitting for bags of {rung.bags.sizes.max():,} points")
            part = task.lighter(rung.origins)
            scaled, rows = training_rows(views, rung.bags, rung.bags, self._name, self.n_jobs)
            yield Step(
                fit_stack(_within_sizes(scaled, rows), rows, part, only), part, rung.bags.effective_sizes
            )

    def _votes(self, source: BagSource) -> Iterator[tuple[int, Ints, Floats, Floats]]:
        """A step of the ladder, some bags that have weight on it, their rows, and its members' votes."""
        views, start = self.stacks_[0].views, 0
        for block in views.blocks(source):
            summaries = views.summarise(block, views.features.sample(block), self._name, True, self.n_jobs)
            for step, weights in enumerate(ladder_weights(self.ladder_, summaries.sizes).T):
                if len(bags := np.flatnonzero(weights)):
                    stack = self.stacks_[step]
                    rows = stack.views.rows(summaries if len(bags) == len(block) else summaries.take(bags))
                    yield step, start + bags, rows, stack.votes(rows, self.n_jobs)
            start += len(block)

    def _finish(self, step: int, blend: Floats) -> Floats:
        """What a step predicts, from its blend."""
        return blend

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self, "stacks_")
        source = as_source(X)
        weights = ladder_weights(self.ladder_, source.effective_sizes)
        outputs = np.zeros((len(source), len(self.stacks_[0].slope)))
        for step, bags, _, votes in self._votes(source):
            outputs[bags] += weights[bags, step, None] * self._finish(step, self.stacks_[step].combine(votes))
        return outputs

    def _point_scores(self, X: Any) -> list[Floats]:
        """For each bag, its outputs plus each point's influence on the blend."""
        source, scores = as_source(X), list[Floats]()
        outputs, weights = self._outputs(source), ladder_weights(self.ladder_, source.effective_sizes)
        for bags in in_memory(source):
            span = slice(len(scores), len(scores) + len(bags))
            rates = influences(self.stacks_, weights[span], bags, self._name, self.n_jobs)
            scores += np.split(outputs[span].repeat(bags.sizes, axis=0) + rates, bags.offsets[1:-1])
        return scores
