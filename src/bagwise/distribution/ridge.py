"""Kernel ridge regression on mean embeddings (Szabó, Sriperumbudur, Póczos and Gretton)."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.progress import report
from bagwise.data.segments import in_blocks, spread_positions
from bagwise.data.source import BagSource, as_source
from bagwise.distribution import ridge_solvers as solvers
from bagwise.distribution.base import all_or_nothing, check_choice, is_auto
from bagwise.distribution.brackets import bracket_sizes, bracket_weights, brackets
from bagwise.distribution.errors import Trial, fit_bag_errors, learns_scale
from bagwise.distribution.explanation import ExplainMixin
from bagwise.distribution.familiarity import fit_familiarity
from bagwise.distribution.forecast import BagForecaster
from bagwise.distribution.representations.points import (
    dense_sets,
    fair_sample,
    fit_bag_encoder,
    in_memory,
    size_cap,
    summarise_dense,
)
from bagwise.distribution.ridge_solvers import ExactProducts, Inner
from bagwise.distribution.training import Training
from bagwise.distribution.trust import FamiliarityMixin
from bagwise.kernels.features import typical_bandwidth
from bagwise.kernels.formulas import DotProduct, Kernel, as_kernel, check_positive
from bagwise.kernels.gram import SetKernel
from bagwise.kernels.runs import PointSets
from bagwise.learners.crossfit import HoldOut
from bagwise.learners.linear.ridge import RidgeFit
from bagwise.predictors.kernels import RadialExpansion
from bagwise.uncertainty.scaled import LocationScale
from bagwise.uncertainty.support import check_support
from bagwise.uncertainty.target import Forecast

# K(P, P) costs the square of a bag's size, so for a new bag it uses this many points, or the most trained on.
_OWN_POINTS = 20_000
_STEP, _BLOCK = 1e-3, 2048
_COLUMNS_FOR_ERRORS = 8
# The errors of bags smaller than those trained on are measured on this many bags, of at most this size.
_BRACKET_BAGS, _BRACKET_POINTS = 200, 256


class DistributionRidge(MultiOutputMixin, BagForecaster, RegressorMixin, ExplainMixin, FamiliarityMixin):
    """The paper's estimator, ŷ(P) = gᵀ(G + alpha·I)⁻¹y, where G and g hold a kernel between bags.

    Settings left at "auto" are chosen by leave-one-out error in closed form; by leaving out each group
    if there are groups; or on the splits of `cv`.

    Parameters
    ----------
    kernel : str or kernel object
        The point kernel: any that `set_kernel` takes.
    bandwidth : float or "auto"
        In standardised units if `scale` is set.
    outer_kernel : str or kernel object
        "linear" is the set kernel itself. A radial kernel acts on the distance between embeddings.
    outer_bandwidth : float or "auto"
    alpha : float or "auto"
        The ridge penalty: the paper's λ times the number of bags.
    solver : {"auto", "exact", "features"}
        "exact" is quadratic in points and cubic in bags, and keeps the training points. "features" is linear
        in both; with a radial outer kernel and over 2,000 bags, it expands on 1,000 landmark bags.
        "auto" is exact up to 2,000 bags and about 30,000 points.
    scale : bool
        Standardise numeric columns, after taming very long tails.
    fit_intercept : bool
    n_components : int
        The number of features, where they are used.
    support : "auto", (low, high) or (low, high, step)
        The labels' bounds, with None for none, and the step between labels: 1 for whole numbers, 0 for none.
        By default a bound is where labels pile up, or zero if they crowd towards it.
    cv : int, splitter or list of splits, optional
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; by default, as many as BLAS may use.
    device : {"cpu", "cuda", "cuda:1", ...}
        Where the work on points runs. A GPU needs the extra `gpu`.
    verbose : bool

    Attributes
    ----------
    solver_, bandwidth_, outer_bandwidth_, alpha_
        What was used.
    held_out_ : array shaped like y
        Each training bag's prediction, held out from the fit and from the choice of settings; NaN where none
        was made. A copy that was left out has its original's.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> spread = rng.uniform(1, 3, 60)
    >>> bags = [rng.normal(0, s, size=(80, 1)) for s in spread]
    >>> DistributionRidge().fit(bags[:40], spread[:40]).score(bags[40:], spread[40:]) > 0.8
    True
    """

    def __init__(
        self,
        kernel: str | Kernel = "gaussian",
        bandwidth: float | str = "auto",
        outer_kernel: str | Kernel = "linear",
        outer_bandwidth: float | str = "auto",
        alpha: float | str = "auto",
        solver: str = "auto",
        scale: bool = True,
        fit_intercept: bool = True,
        *,
        n_components: int = 1024,
        support: Any = "auto",
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.outer_kernel = outer_kernel
        self.outer_bandwidth = outer_bandwidth
        self.alpha = alpha
        self.solver = solver
        self.scale = scale
        self.fit_intercept = fit_intercept
        self.n_components = n_components
        self.support = support
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None
    ) -> Self:
        """Fit on the bags `X`, with a label or a vector of labels for each.

        `groups` marks bags that depend on each other, and defaults to the bags' own. For counts and totals,
        `exposure` is how long, or over how much, each label accrued: the model learns a rate, and every
        method that predicts takes the exposures to predict for, by default 1.
        """
        check_support(self.support)
        check_choice(self.solver, "solver", "auto", "exact", "features")
        X = as_source(X)
        if self.solver == "exact":
            solvers.refuse_huge_exact(X.sizes, as_kernel(self.kernel))
        fewest = 3 if is_auto(self.alpha) or is_auto(self.bandwidth) else 2
        data = Training.check(self, X, y, sample_weight, groups, fewest=fewest, exposure=exposure)
        problem, source = self._problem(data.in_rates()), data.source
        sample = fair_sample(source, data.seed)
        self.encoder_ = fit_bag_encoder(sample, self.scale, y=problem.y, weights=problem.weights)
        points = dense_sets(self.encoder_, sample, self._name).draw(4 * problem.n_components, data.seed)
        quick = solvers.exact_is_quick(source.sizes, points.shape[1], problem.kernel)
        exact = self.solver == "exact" or (self.solver == "auto" and quick)
        self.solver_ = "exact" if exact else "features"
        self.bandwidth_, correction = self._choose_bandwidth(problem, source, points)
        report(self.verbose, f"Fitting {len(source):,} bags: {self.solver_}, bandwidth {self.bandwidth_:.3g}")
        if exact:
            sets = dense_sets(self.encoder_, source.sample(int(source.sizes.max())), self._name)
            sets = sets.around(sets.points.copy())  # Not a view of the caller's array.
            self.inner_: Inner = ExactProducts(SetKernel(problem.kernel, self.bandwidth_), sets)
            solution = problem.solve(problem.gram(self.bandwidth_, sets), is_gram=True)
        else:
            self.inner_ = problem.features(self.bandwidth_, points)
            solution = problem.solve(self._embed(source, warn=False), is_gram=False)
        self.outer_, self.linear_, self.alpha_ = solution.outer, solution.fit.predictor, solution.fit.alpha
        self.outer_bandwidth_ = None if solution.outer is None else solution.outer.bandwidth
        self.target_shape_, self.weighted_ = data.y.shape[1:], sample.weights is not None
        held_out = solution.fit.held_out + correction
        trials = list(self._trials(data, problem, held_out))
        kinds = np.arange(2).repeat(trials[0].statistics.shape[1] // 2)
        self.familiarity_ = fit_familiarity(_as_profiles(trials[0].statistics), kinds, data.validation)
        self.errors_, self.targets_ = fit_bag_errors(
            data, trials, data.validation.folds(), self.support, False, self.n_jobs
        )
        self.held_out_ = self._shaped(data.for_all_bags(self._means(held_out, data.exposure)))
        return self

    def explain(self, X: Any) -> list[Floats]:
        """For each bag, a score per point. A bag's prediction is the weighted mean of its scores.

        With the linear outer kernel, a score is the prediction for that point alone. Otherwise it is the
        bag's prediction plus the rate at which that changes as weight moves to the point.
        """
        return [self._shaped(scores) for scores in self._point_scores(X)]

    def _rates(self, X: Any, warn: bool = True) -> Floats:
        check_is_fitted(self, "linear_")
        source = as_source(X)
        if self.outer_ is None:
            inner, linear, n_jobs = self.inner_, self.linear_, self.n_jobs

            def mean_score(sets: PointSets) -> Floats:
                return linear.predict(inner.embed(sets, n_jobs))

            return summarise_dense(source, self.encoder_, mean_score, self._name, warn, n_jobs, self._device)
        if self.solver_ == "features":
            return RadialExpansion(self.outer_, self.linear_).predict(self._embed(source, warn))
        assert isinstance(self.inner_, ExactProducts)
        cap = max(_OWN_POINTS, int(self.inner_.references.sizes.max()))
        parts = (
            dense_sets(self.encoder_, b, self._name, warn, self._device)
            for b in in_memory(source, cap, self.encoder_.names)
        )
        blocks = (sets.take(rows) for sets in parts for rows in in_blocks(np.arange(len(sets)), _BLOCK))
        return np.vstack([self._finish(self.inner_.embed(b, self.n_jobs), self._own(b)) for b in blocks])

    def _point_scores(self, X: Any) -> list[Floats]:
        check_is_fitted(self, "linear_")
        scores = []
        for bags in in_memory(as_source(X)):
            sets = dense_sets(self.encoder_, bags, self._name, warn=True)
            if self.outer_ is None:
                singles = map(PointSets.singles, map(self._device.put, in_blocks(sets.points, 8192)))
                flat = np.vstack([self.linear_.predict(self.inner_.embed(s, self.n_jobs)) for s in singles])
                scores += np.split(flat, sets.offsets[1:-1])
            else:
                scores += [self._influences(sets.take(np.array([i]))) for i in range(len(sets))]
        return scores

    def _trials(self, data: Training, problem: solvers.Problem, held_out: Floats) -> Iterator[Trial]:
        """A smaller bag's error is taken as a training bag's, plus what thinning does to its prediction."""
        source, y, features = data.source, problem.y, None
        moments = self._moments(source)
        if learns_scale(y):
            features = _error_features(problem.hold_out.recentred(held_out, y, problem.weights), moments)
        yield Trial(np.arange(len(y)), held_out, source.effective_sizes, moments, features)
        self.ladder_ = bracket_sizes(source, _BRACKET_POINTS)
        if len(self.ladder_) > 1:
            scored = np.flatnonzero(~np.isnan(held_out[:, 0]))
            positions = scored[spread_positions(len(scored), _BRACKET_BAGS, data.seed)]
            some, shift = source.take(positions), np.zeros(y.shape)
            shift[positions] = held_out[positions] - self._rates(some, warn=False)
            for bracket in brackets(
                some.sample(8 * _BRACKET_POINTS, data.seed), positions, self.ladder_, data.seed
            ):
                at, bags = bracket.origins, bracket.bags
                yield Trial(
                    at, self._rates(bags, warn=False) + shift[at], bags.effective_sizes, self._moments(bags)
                )

    def _moments(self, source: BagSource) -> Floats:
        def moments(sets: PointSets) -> Floats:
            return np.hstack([sets.means(), sets.around(np.square(sets.points.clip(-1e15, 1e15))).means()])

        return summarise_dense(source, self.encoder_, moments, self._name, False, self.n_jobs, self._device)

    def _profiles(self, X: Any) -> Floats:
        return _as_profiles(self._moments(as_source(X)))

    def _forecasts(self, X: Any) -> list[Forecast]:
        source = as_source(X)
        prediction, sizes, moments = self._rates(source), source.effective_sizes, self._moments(source)
        features, weights = _error_features(prediction, moments), bracket_weights(self.ladder_, sizes)

        def of_target(k: int) -> Forecast:
            pairs = zip(self.errors_, self.ladder_, strict=True)
            errors = [
                models[k].errors(sizes.clip(min=size), moments, features[:, k]) for models, size in pairs
            ]
            base = LocationScale(prediction[:, k], errors, weights, unit="bags")
            return Forecast(base, features[:, k, 1:], weights.argmax(axis=1))

        return [of_target(k) for k in range(prediction.shape[1])]

    def _problem(self, data: Training) -> solvers.Problem:
        outer = as_kernel(self.outer_kernel)
        if not (outer.radial or isinstance(outer, DotProduct)):
            raise ValueError(f"outer_kernel must be 'linear' or a radial kernel, not {self.outer_kernel!r}.")
        return solvers.Problem(
            y=data.y.reshape(len(data.y), -1),
            weights=data.weights,
            hold_out=HoldOut.of(data.validation),
            kernel=as_kernel(self.kernel),
            outer_kernel=outer if outer.radial else None,
            outer_bandwidth=_unless_auto(self.outer_bandwidth, "outer_bandwidth"),
            alpha=_unless_auto(self.alpha, "alpha"),
            intercept=bool(self.fit_intercept),
            n_components=int(np.ceil(check_positive(self.n_components, "n_components"))),
            seed=data.seed,
            n_jobs=self.n_jobs,
            device=self._device,
        )

    def _choose_bandwidth(self, problem: solvers.Problem, source: BagSource, points: Floats) -> solvers.Tuned:
        """Search on a bounded part of the data, with features wherever the exact kernel would be slow."""
        if not is_auto(self.bandwidth):
            return check_positive(self.bandwidth, "bandwidth"), 0.0
        if isinstance(problem.kernel, DotProduct):
            return 1.0, 0.0
        kept = problem.tuning_bags()
        cap = size_cap(source.sizes[kept], solvers.TUNING_POINTS * 30 // (30 + points.shape[1]))
        sets = dense_sets(self.encoder_, source.take(kept).sample(cap, problem.seed), self._name)
        part, work = problem.subset(kept), solvers.exact_work(sets.sizes, points.shape[1], problem.kernel)

        def fit(bandwidth: float) -> RidgeFit:
            if self.solver_ == "exact" and work <= solvers.TUNING_WORK:
                return part.solve(part.gram(bandwidth, sets), is_gram=True).fit
            return part.solve(
                part.features(bandwidth, points).embed(sets.on(self._device), self.n_jobs), False
            ).fit

        return problem.best_multiple(typical_bandwidth(problem.kernel, points), fit, step=2)

    def _embed(self, source: BagSource, warn: bool) -> Floats:
        inner, n_jobs = self.inner_, self.n_jobs
        return summarise_dense(
            source, self.encoder_, lambda s: inner.embed(s, n_jobs), self._name, warn, n_jobs, self._device
        )

    def _own(self, sets: PointSets) -> Floats:
        assert isinstance(self.inner_, ExactProducts)
        return self.inner_.set_kernel.own(sets, self.n_jobs)

    def _finish(self, inner: Floats, own: Floats | None = None) -> Floats:
        assert self.outer_ is not None
        return self.linear_.predict(self.outer_.rows(inner, own))

    def _influences(self, bag: PointSets) -> Floats:
        """Central differences in each point's weight, on the inner stage, which is linear in them."""
        bag, exact, slopes = bag.around(bag.points.astype(float)), self.solver_ == "exact", []
        mean, own = self.inner_.embed(bag, self.n_jobs).astype(float), self._own(bag) if exact else None
        for singles in map(PointSets.singles, in_blocks(bag.points, _BLOCK)):
            towards, growth = self.inner_.embed(singles, self.n_jobs) - mean, np.zeros(len(singles))
            if isinstance(self.inner_, ExactProducts) and own is not None:
                growth = 2 * (self.inner_.set_kernel.between(singles, bag, n_jobs=self.n_jobs)[:, 0] - own)
            ahead, behind = (
                self._finish(mean + step * towards, None if own is None else own + step * growth)
                for step in (_STEP, -_STEP)
            )
            slopes.append((ahead - behind) / (2 * _STEP))
        slope = np.vstack(slopes)
        return self._finish(mean, own) + slope - np.average(slope, axis=0, weights=bag.weights)


def _as_profiles(moments: Floats) -> Floats:
    """Means and spreads."""
    means, squares = np.split(moments.astype(float), 2, axis=1)
    return np.hstack([means, np.sqrt((squares - means**2).clip(min=0))])


def _error_features(prediction: Floats, moments: Floats) -> Floats:
    """What may foretell each target's error: its prediction, and some columns' means and spreads."""
    means, squares = (part[:, :_COLUMNS_FOR_ERRORS] for part in np.split(moments.astype(float), 2, axis=1))
    # Rounded, so that a tree cannot split on the order in which a bag's points were added up.
    shared = np.hstack([means, np.sqrt((squares - means**2).round(5).clip(min=0))])
    return np.dstack([prediction, np.repeat(shared[:, None], prediction.shape[1], axis=1)])


def _unless_auto(value: Any, name: str) -> float | None:
    return None if is_auto(value) else check_positive(value, name)
