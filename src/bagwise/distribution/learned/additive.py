"""A label as the mean over a bag's points of penalised splines, which is linear in their coefficients."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from bagwise.data.arrays import Floats, Ints
from bagwise.distribution.learned.examples import Examples, SetFunction
from bagwise.kernels.runs import PointSets
from bagwise.learners.crossfit import standardize
from bagwise.learners.splines.basis import FACTOR, Basis
from bagwise.learners.splines.fitting import PenalisedFit, Problem
from bagwise.learners.splines.links import LINKS
from bagwise.predictors.algebra import Join, Linear, chain, extended
from bagwise.predictors.base import Predictor
from bagwise.predictors.splines import Spline

_MOST_COLUMNS, _MOST_FOR_CLASSES, _MOST_VALUES, _FEWEST_BAGS = 128, 16, 2**22, 20
# Columns of few values together name a point's kind, as two elements name a bond.
_FEW_VALUES, _MOST_KINDS, _FEWEST_KNOTS, _MOST_KNOTS, _BAGS_PER_KNOT = 8, 24, 8, 96, 4
# On fewer bags than this, terms that were chosen with a fold in sight would flatter its predictions.
_FEW_BAGS = 1500
# Splines are for labels that are nearly additive; they must leave at most this share of the error so far.
_WORTHWHILE = 0.6


class _PooledBasis(Basis):
    """A basis on points, whose design has each bag's mean row."""

    def __init__(self, sets: PointSets, signal: Floats, sources: Ints) -> None:
        super().__init__(sets.points, signal, sources)
        self._sets = sets

    def design(self, n_jobs: int | None) -> csr_array:
        rows = []
        for run in self._sets.runs(max(2**15, int(self._sets.sizes.max())), len(self._sets)):
            means = csr_array((run.weights, np.arange(len(run.points)), run.offsets))
            rows.append(means @ self._design_of(run.points, n_jobs))
        return csr_array(vstack(rows))


def _kind(points: Floats) -> tuple[Linear, Ints]:
    """A number for each combination of the columns with few values; and the other columns."""
    levels = [np.unique(column) for column in points[:: 1 + len(points) // 20_000].T]
    steps, unit = np.zeros((points.shape[1], 1)), 1.0
    for j, values in reversed(list(enumerate(levels))):
        if 1 < len(values) <= _FEW_VALUES:
            steps[j] = unit / np.diff(values).min()
            unit += steps[j, 0] * np.ptp(values)
    return Linear(steps, np.zeros(1)), np.flatnonzero([len(values) > _FEW_VALUES for values in levels])


class Additive:
    """Curves in each column, surfaces in pairs that interact and, given enough bags, curves for each kind."""

    def __init__(self, examples: Examples) -> None:
        sets, self.examples = examples.sets, examples
        kind, self.smooth = _kind(sets.points)
        self.columns: Predictor = extended(kind)
        # Rounding must not split a kind.
        self.sets = sets.around(np.hstack([sets.points, kind.predict(sets.points).round(6)]))
        self.sources, n_kinds = np.append(examples.sources, FACTOR), len(np.unique(self.sets.points[:, -1]))
        room = min(len(sets) // _BAGS_PER_KNOT, 1500) // (n_kinds * max(1, len(self.smooth)))
        self.n_knots = min(room, _MOST_KNOTS) if 1 < n_kinds <= _MOST_KINDS and room >= _FEWEST_KNOTS else 0

    def fit(self, y: Floats, bags: Ints, lines: Floats | None = None) -> tuple[Basis, PenalisedFit]:
        """On these bags. `lines` has more columns, of whole bags, that enter linearly."""
        sets, weights, sources = self.sets.take(bags), self.examples.weights[bags], self.sources
        if lines is not None:
            sets = sets.around(np.hstack([sets.points, lines[bags].repeat(sets.sizes, axis=0)]))
            sources = np.pad(sources, (0, lines.shape[1]), constant_values=FACTOR)
        problem = Problem(y[bags].astype(float), weights / weights.mean(), LINKS["identity"], None)

        def spread(pulls: Floats) -> Floats:
            return pulls.repeat(sets.sizes) * sets.point_weights()

        def fitted() -> PenalisedFit:
            fit = PenalisedFit(basis, problem, np.zeros(1), 1)
            fit.run()
            return fit

        basis = _PooledBasis(sets, spread(problem.weights * problem.y), sources)
        for column in self.smooth.tolist() if self.n_knots else ():
            basis.add_curves_by_kind(len(self.sources) - 1, column, self.n_knots)
        for column in range(len(self.sources), len(sources)):
            basis.add_line(column)
        fit = fitted()
        # Both searches read the same residuals, and neither need wait for the other's fit.
        if not self.n_knots and basis.refine_curves(signal := spread(fit.pulls())) | basis.add_surfaces(
            signal
        ):
            fit = fitted()
        while fit.prune(basis.units, len(np.unique(sources))):
            fit.run(fresh=False)
        return basis, fit


def _affordable(examples: Examples) -> Examples | None:
    (n_points, d), n_bags = examples.sets.points.shape, len(examples.y)
    n_bags = min(n_bags, n_bags * _MOST_VALUES // (n_points * d))
    few = max(_FEWEST_BAGS, min(len(examples.y), 100))
    narrow = d <= (_MOST_FOR_CLASSES if examples.classes else _MOST_COLUMNS)
    return examples.at_most(n_bags) if narrow and n_bags >= few else None


def splines(examples: Examples) -> SetFunction | None:
    if (some := _affordable(examples)) is None or some.y.shape[1] > 4:
        return None
    model, trains = Additive(some), [np.flatnonzero(train) for train in some.trains[:-1]]
    fits = [model.fit(y, np.arange(len(y))) for y in some.standard.T]

    def function(by_output: list[list[Spline]]) -> SetFunction:
        parts = tuple(spline for of_model in zip(*by_output, strict=True) for spline in of_model)
        return SetFunction(chain(model.columns, Join(parts)))

    final = [basis.spline(fit.coefficients) for basis, fit in fits]
    quick = [[basis.spline(fit.trained_on(train)) for train in trains] for basis, fit in fits]
    found = function([[*of_folds, last] for of_folds, last in zip(quick, final, strict=True)])
    errors = some.standard - some.held_out(found.scores(some.sets))
    errors, before = errors * standardize(some.y, some.weights)[2], some.residuals
    known = ~np.isnan(errors + before).any(axis=1)
    if not ((errors[known] ** 2).sum(axis=0) < _WORTHWHILE * (before[known] ** 2).sum(axis=0)).any():
        return None
    if len(some.y) >= _FEW_BAGS:
        return found
    nested = ([model.fit(y, train) for train in trains] for y in some.standard.T)
    folds = [[basis.spline(fit.coefficients) for basis, fit in of_output] for of_output in nested]
    return function([[*of_folds, last] for of_folds, last in zip(folds, final, strict=True)])


def _error(fit: PenalisedFit) -> float:
    """By generalised cross-validation."""
    return float(fit.weights @ (fit.y - fit.scores) ** 2 / max(len(fit.y) - fit.freedom, 1) ** 2)


def slopes_beside_splines(examples: Examples, lines: Floats) -> Floats:
    """The slopes (n_lines, n_outputs) in some columns of whole bags; zero for those that are not clear.

    Of many columns of the points, those whose means go most with a label are used.
    """
    slopes, scales = (
        np.zeros((lines.shape[1], examples.y.shape[1])),
        standardize(examples.y, examples.weights)[2],
    )
    sets, means = examples.sets, standardize(examples.sets.means(), examples.weights)[0]
    n_columns = int(np.clip(_MOST_VALUES // len(sets.points), 1, _MOST_COLUMNS))
    for k, y in enumerate(examples.standard.T):
        kept = np.sort(np.argsort(-np.abs((examples.weights * y) @ means), kind="stable")[:n_columns])
        model = Additive(
            replace(examples, sets=sets.around(sets.points[:, kept]), sources=examples.sources[kept])
        )
        basis, fit = model.fit(y, np.arange(len(y)), lines)
        spline = basis.spline(fit.coefficients)
        for term, values in zip(spline.terms, spline.values, strict=True):
            if (line := term.columns[0] - len(model.sources)) >= 0:
                slopes[line, k] = scales[k] * (values[1] - values[0]) / np.ptp(term.knots[0])
        # The slopes are carried far beyond these bags, so mending a little of the splines' misfit is no
        # reason.
        if slopes[:, k].any() and _error(fit) > 0.9 * _error(model.fit(y, np.arange(len(y)))[1]):
            slopes[:, k] = 0
    return slopes
