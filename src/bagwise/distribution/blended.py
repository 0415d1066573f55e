"""What `BagRegressor`, `BagClassifier` and `BagSurvival` share: an ensemble for each size bracket."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.data.progress import report
from bagwise.data.source import BagSource, as_source
from bagwise.distribution.base import BagEstimator, check_choice
from bagwise.distribution.brackets import Bracket, bracket_sizes, bracket_weights, brackets
from bagwise.distribution.explanation import ExplainMixin
from bagwise.distribution.familiarity import fit_familiarity
from bagwise.distribution.influence import influences, lone_predictions
from bagwise.distribution.point_predictions import point_support, within
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.points import in_memory
from bagwise.distribution.representations.registry import plan_encoder
from bagwise.distribution.representations.statistics import plan_statistics
from bagwise.distribution.stack import StackFit, fit_stack
from bagwise.distribution.stages.base import Stage
from bagwise.distribution.stages.chain import apply_stages, fit_stages, for_given_points, given_encoder
from bagwise.distribution.survey import Survey
from bagwise.distribution.totals import Totals
from bagwise.distribution.training import Training
from bagwise.distribution.trust import FamiliarityMixin
from bagwise.kernels.runs import PointSets
from bagwise.learners.crossfit import unit_weights
from bagwise.learners.features import Features
from bagwise.learners.task import Task
from bagwise.runtime.threads import one_blas_thread

_EFFORTS = {"low": 0.4, "medium": 1.0, "high": 3.0}
_MANY_BAGS = 20_000
_BRACKET_POINTS = 2048
# A bracket always tries these members, and any other that has this much weight on whole bags.
_ALWAYS, _EARNED = ("ridge on statistics", "ridge on screened columns", "lasso", "forest"), 0.1


def _within_sizes(encoder: BagEncoder, rows: Floats) -> BagEncoder:
    return replace(encoder, statistics=encoder.statistics.within_sizes(rows))


class BlendedEstimator(ExplainMixin, FamiliarityMixin, BagEstimator):
    """`stacks_[i]` is the ensemble for bags of `ladder_[i]` points; the first also serves all larger ones."""

    effort: str
    n_jobs: int | None
    verbose: bool
    # Files from before there were totals have none.
    totals_: Totals | None = None
    stages_: tuple[Stage, ...] = ()

    def _fit_stages(self, data: Training) -> Training:
        """The bags as the members will see them."""
        self.stages_, source = fit_stages(data.source, data.seed, self._name)
        if self.stages_:
            self.encoder_ = given_encoder(self.stages_, data.source, data.seed)
            self.weighted_ = getattr(data.source, "weights", None) is not None
        return replace(data, source=source)

    def _staged(self, X: Any) -> BagSource:
        check_is_fitted(self, "stacks_")
        return apply_stages(self.stages_, as_source(X), self._name)[0] if self.stages_ else as_source(X)

    def _for_given_points(
        self, values: Callable[[BagSource], list[Floats]], X: Any, summed: Any = False
    ) -> list[Floats]:
        check_is_fitted(self, "stacks_")
        if not self.stages_:
            return values(as_source(X))
        bags, owners = apply_stages(self.stages_, source := as_source(X), self._name)
        return for_given_points(values(bags), source, owners, summed)

    def _profiles(self, X: Any) -> Floats:
        encoder = BagEncoder(self.stacks_[0].encoder.statistics)
        with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
            blocks = encoder.in_blocks(self._staged(X), self._name, self.n_jobs, self._device)
            return np.vstack([encoder.statistics.profiles(each) for each in blocks])

    @one_blas_thread()
    def _fit_stacks(
        self, data: Training, y: Floats, loss: str, *, may_be_total: bool = True
    ) -> list[StackFit]:
        """For bags that have been through the stages. `y` has a column per output."""
        check_choice(self.effort, "effort", *_EFFORTS)
        source, seed, n, effort = data.source, data.seed, len(data.source), _EFFORTS[self.effort]
        folds, weights = data.validation.folds(3 if n > _MANY_BAGS else 5), unit_weights(data.weights, n)
        task = Task(
            Features.of(y[:, :0]), y, weights, data.validation, folds, loss, effort=effort, n_jobs=self.n_jobs
        )
        report(self.verbose, f"Summarising {n:,} bags of {source.sizes.sum():,} points")
        statistics, sample = plan_statistics(source, seed, y=y, weights=weights)
        survey = Survey(source, statistics, sample, task, self._name, self._device)
        found, some, positions = survey.findings(task, may_be_total), survey.some, survey.positions
        del survey  # Its examples take much room.
        self.totals_ = found.totals
        self.point_support_ = point_support(
            y, np.zeros(y.shape[1], bool) if found.totals is None else found.totals.summed
        )
        if found.totals is not None and found.totals.summed.all():  # No size is unfamiliar to a total.
            statistics = replace(statistics, encoder=replace(statistics.encoder, bag_sizes=()))
        encoder = plan_encoder(statistics, sample, self._name, effort=effort, labelled=found.labelled)
        encoder = replace(encoder, representations=encoder.representations | found.learned)
        summaries = encoder.summarise(source, sample, self._name, False, self.n_jobs, self._device)
        self.familiarity_ = fit_familiarity(
            statistics.profiles(summaries), statistics.profile_kinds, data.validation
        )
        encoder, rows = encoder.fit_on(summaries)
        del summaries
        # Where the size itself predicts the label, a small bag is not a thinned large one.
        self.ladder_: Floats = np.ones(1)
        if found.totals is not None or (source.sampled and not found.size_is_signal):
            encoder = _within_sizes(encoder, rows)
        if found.totals is None and source.sampled and not found.size_is_signal:
            self.ladder_ = bracket_sizes(source, min(statistics.n_points, _BRACKET_POINTS))
        task = replace(found.task, features=encoder.features(rows))
        top = fit_stack(encoder, task, source.effective_sizes, verbose=self.verbose)
        fits = [
            top,
            *(self._fit_bracket(top, each) for each in brackets(some, positions, self.ladder_, seed)),
        ]
        if not self.stages_:
            self.encoder_, self.weighted_ = statistics.encoder, sample.weights is not None
        self.stacks_ = tuple(fit.stack for fit in fits)
        # A correction counts beside the members that it corrects.
        shares = sorted(top.ensemble.shares.items(), key=lambda member: -member[1])
        self.members_ = {name: share / sum(top.ensemble.shares.values()) for name, share in shares}
        self.member_errors_ = top.relative_errors()
        return fits

    def _fit_bracket(self, top: StackFit, bracket: Bracket) -> StackFit:
        report(self.verbose, f"Fitting for bags of {bracket.bags.sizes.max():,} points")
        encoder, rows = top.stack.encoder.fit(
            bracket.bags, bracket.bags, self._name, self.n_jobs, self._device
        )
        task = replace(top.task.take(bracket.origins, encoder.features(rows)), effort=top.task.effort / 2)
        idle = [
            name for name, share in top.ensemble.shares.items() if share < _EARNED and name not in _ALWAYS
        ]
        fit = fit_stack(_within_sizes(encoder, rows), task, bracket.bags.effective_sizes, without=idle)
        return replace(fit, origins=bracket.origins)

    def _votes(self, source: BagSource) -> Iterator[tuple[int, Ints, Floats, Floats]]:
        """A bracket, some bags that have weight on it, their rows, and its members' votes."""
        start, n_far, encoder = 0, 0, self.stacks_[0].encoder
        for summaries in encoder.in_blocks(source, self._name, self.n_jobs, self._device):
            # A smaller bag's statistics are further out by chance.
            if self.familiarity_ is not None and len(
                large := np.flatnonzero(summaries.sizes >= self.ladder_[0])
            ):
                n_far += self.familiarity_.count_far(encoder.statistics.profiles(summaries.take(large)))
            for step, weights in enumerate(bracket_weights(self.ladder_, summaries.sizes).T):
                if len(bags := np.flatnonzero(weights)):
                    stack = self.stacks_[step]
                    rows = stack.encoder.rows(
                        summaries if len(bags) == len(weights) else summaries.take(bags)
                    )
                    yield step, start + bags, rows, stack.blend.terms(rows, self.n_jobs)
            start += len(summaries.sizes)
        if n_far:
            message = f"{n_far:,} of {start:,} bags are far from all training bags; familiarity tells which."
            warnings.warn(f"Predictions may be unreliable: {message}", UnfamiliarDataWarning, stacklevel=4)

    def _finish(self, step: int, blend: Floats) -> Floats:
        """What a bracket predicts, from its blend."""
        return blend

    def _outputs(self, X: Any) -> Floats:
        return self._blended(self._staged(X))

    def _bounded(self, outputs: Floats) -> Floats:
        return outputs

    def _blended(self, source: BagSource) -> Floats:
        weights = bracket_weights(self.ladder_, source.effective_sizes)
        outputs = np.zeros((len(source), len(self.stacks_[0].blend.offset)))
        for step, bags, _, votes in self._votes(source):
            outputs[bags] += weights[bags, step, None] * self._finish(step, self.stacks_[step].combine(votes))
        return outputs if self.totals_ is None else self.totals_.apply(outputs, self.totals_.scales(source))

    def _by_point(self, source: BagSource) -> Iterator[tuple[Bags, Floats]]:
        """Some bags, and their outputs plus each point's influence on the blend."""
        start = 0
        outputs, weights = (
            self._bounded(self._blended(source)),
            bracket_weights(self.ladder_, source.effective_sizes),
        )
        for bags in in_memory(source):
            span, start = slice(start, start + len(bags)), start + len(bags)
            rates = influences(self.stacks_, weights[span], bags, self._name, self.n_jobs)
            if self.totals_ is not None:
                rates *= self.totals_.scales(bags).repeat(bags.sizes, axis=0)
            yield bags, outputs[span].repeat(bags.sizes, axis=0) + rates

    def _point_scores(self, X: Any) -> list[Floats]:
        return self._for_given_points(lambda source: _by_bag(self._by_point(source)), X)

    def _point_predictions(self, X: Any) -> list[Floats]:
        return self._for_given_points(self._of_points, X, self.totals_ is not None and self.totals_.summed)

    def _of_points(self, source: BagSource) -> list[Floats]:
        # A file of format 1 knows only the bounds of the blend.
        top, support = self.stacks_[0], getattr(self, "point_support_", self.stacks_[0].bounds)
        if top.deciding is not None and self.totals_ is None:
            self._blended(source)  # For its checks and warnings.
            return _by_bag(
                (
                    bags,
                    lone_predictions(top.encoder, top.deciding, bags, self._name, self.n_jobs).clip(*support),
                )
                for bags in in_memory(source)
            )
        summed = self.totals_ is not None and self.totals_.summed
        return _by_bag(
            (bags, within(PointSets.like(bags, scores), support) * bags.point_weights()[:, None] ** summed)
            for bags, scores in self._by_point(source)
        )


def _by_bag(parts: Iterable[tuple[Bags, Floats]]) -> list[Floats]:
    return [each for bags, values in parts for each in np.split(values, bags.offsets[1:-1])]
