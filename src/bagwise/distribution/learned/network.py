"""Deep sets with one hidden layer, trained by Adam on samples of each bag's points.

A set function's models are trained side by side on the same batches, each blind to the bags that it must not
see.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.distribution.learned.examples import Examples, SetFunction, View
from bagwise.distribution.learned.pools import Pool
from bagwise.distribution.learned.search import Filters
from bagwise.kernels.runs import PointSets
from bagwise.predictors.algebra import Apply, Clip, Join, Linear, affine, chain
from bagwise.predictors.base import Predictor
from bagwise.runtime.devices import device_of

_DECAY, _BATCH = 0.02, 1024
# The least partial correlation, and multiple of its standard error, that is worth more training.
_HOPEFUL = 0.1, 1.5
_FEWEST_STEPS, _MOST_EPOCHS = 60, 40
# The spreads of hidden units' inputs at first. Flat waves do best among many columns, steep ones for shapes.
_FIRST_SPREADS = 0.9, 2.0
# This share of a sample is spread evenly, in case points matter that do not seem to yet.
_EVEN = 0.25


class _Sampler:
    """Systematic samples that favour the points with large `parts`, with Horvitz-Thompson weights."""

    def __init__(self, sets: PointSets, parts: Floats) -> None:
        self.offsets, self.weights = sets.offsets, sets.point_weights()
        parts = parts.astype(float)
        parts /= np.add.reduceat(parts, sets.offsets[:-1]).repeat(sets.sizes, axis=0)
        self.chances = (1 - _EVEN) * parts.mean(axis=1) + _EVEN * self.weights
        self.passed = np.cumsum(self.chances)

    def draw(self, bags: Ints, n: int, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
        """Up to n distinct points of each bag: their rows, each bag's number of them, and their weights."""
        steps = bags[:, None] + (rng.random((len(bags), 1)) + np.arange(n)) / n
        rows = np.searchsorted(self.passed, steps).clip(max=self.offsets[bags + 1, None] - 1)
        new = np.diff(rows, prepend=-1) != 0
        rows = rows[new]
        weights = self.weights[rows] / np.minimum(1, n * self.chances[rows])
        return rows, new.sum(axis=1), weights.astype(np.float32)[:, None]


class _Adam:
    """With one step size along the axis that a parameter is multiplied over, so that no column is special."""

    def __init__(self, parameters: Sequence[Floats], n_steps: int, rate: float) -> None:
        self.parameters, self.n_steps, self.rate, self.count = parameters, n_steps, rate, 0
        self.means = [np.zeros_like(values) for values in parameters]
        self.squares = [np.zeros_like(values[..., :1, :]) for values in parameters]

    def step(self, gradients: Sequence[Floats]) -> None:
        self.count = t = self.count + 1
        # The rate rises over the first steps, and falls to nothing over the last third.
        rate = self.rate * min(1, t / 10, 3 * (1 - t / (self.n_steps + 1)))
        rate *= (1 - 0.99**t) ** 0.5 / (1 - 0.9**t)
        for k, (values, gradient) in enumerate(zip(self.parameters, gradients, strict=True)):
            self.means[k] = 0.9 * self.means[k] + 0.1 * gradient
            self.squares[k] = 0.99 * self.squares[k] + 0.01 * (gradient * gradient).sum(-2, keepdims=True)
            values -= self.means[k] * (rate / (np.sqrt(self.squares[k]) + 1e-12))


class _Scorer:
    """x scores gain · given + x · skip + activation(x · inner + bias) · outer.

    There is a column of scores for each model and output. Each model has hidden units of its own.
    """

    def __init__(
        self, X: Floats, n_models: int, n_outputs: int, design: DeepSet, rng: np.random.Generator
    ) -> None:
        n_units, width, self.activation = n_models * design.n_units, n_models * n_outputs, design.activation
        d, put = X.shape[1], device_of(X).put
        self.inner = put(rng.standard_normal((d, n_units), np.float32) * np.float32(d**-0.5))
        self.inner *= np.tile(np.geomspace(*_FIRST_SPREADS, design.n_units), n_models)
        self.bias = put(rng.standard_normal((1, n_units), np.float32))
        self.own = put(np.kron(np.eye(n_models), np.ones((design.n_units, n_outputs))).astype(np.float32))
        self.outer, self.skip = 0 * self.own, put(np.zeros((d, width), np.float32))
        self.gain = np.ones((1, width), np.float32)
        self.parameters = [self.gain, self.skip, *([self.outer, self.inner, self.bias] if n_units else [])]

    def __call__(self, X: Floats, given: Floats) -> Floats:
        scores = self.gain * given + X @ self.skip
        if self.outer.size:
            self._before = X @ self.inner
            self._before += self.bias
            self._hidden = Apply(self.activation).predict(self._before)
            scores += self._hidden @ self.outer
        return np.asarray(scores)

    def gradients(self, X: Floats, given: Floats, pulls: Floats, decay: float) -> list[Floats]:
        """Of the loss in the parameters, from its `pulls` on the scores of the last call."""
        of_gain, pulls = (pulls * given).sum(axis=0, keepdims=True), np.asarray(pulls, like=X)
        found = [of_gain, X.T @ pulls + decay * self.skip]
        if self.outer.size:
            found.append(self.own * (self._hidden.T @ pulls) + decay * self.outer)
            back = np.matmul(pulls, self.outer.T, out=self._hidden)
            back *= np.cos(self._before, out=self._before) if self.activation == "sin" else self._before > 0
            found += [X.T @ back + decay * self.inner, np.ones((1, len(X)), np.float32) @ back]
        return found

    def predictor(self, view: View, filters: Filters | None) -> Predictor:
        zeros = 0 * self.gain[0]
        inner, bias, outer, skip = map(np.asarray, (self.inner, self.bias[0], self.outer, self.skip))
        hidden = chain(Linear(inner, bias), Apply(self.activation), Linear(outer, zeros))
        parts = [chain(view.predictor, Join((Linear(skip, zeros), hidden)))]
        if filters is not None:
            parts.append(chain(filters.predictor, affine(self.gain[0])))
        return chain(Join(tuple(parts)), Linear(np.tile(np.eye(len(zeros)), (len(parts) + 1, 1)), zeros))


@dataclass(frozen=True)
class DeepSet:
    """A `pool` of a network's scores, trained in a round for each of the `sample_sizes`.

    Samples of a few points keep a network from fitting the labels through chance differences between bags.
    High scores go with high labels, or with low ones if `sign` is -1. Classes are fitted by the log loss if
    `logistic`. Training is given up after a round whose held-out scores add nothing.
    """

    pool: Pool
    sample_sizes: tuple[int, ...]
    n_steps: int
    n_units: int = 0
    activation: str = "relu"
    sign: int = 1
    logistic: bool = False
    rate: float = 0.1

    def __call__(self, examples: Examples, view: View, filters: Filters | None = None) -> SetFunction | None:
        """With `filters`, it starts from their scores and has their signs."""
        run = _Run(self, examples, view, filters)
        for size in self.sample_sizes:
            run.train(size)
            if not examples.add_something(run.outputs(), *_HOPEFUL):
                return None
        return run.function()


class _Run:
    """The state of a deep set in training."""

    def __init__(self, design: DeepSet, examples: Examples, view: View, filters: Filters | None) -> None:
        self.pool, self.sets = design.pool, examples.sets.around(view.values)
        self.view, self.filters = view, filters
        self.rng, self.logistic = np.random.default_rng(examples.seed), design.logistic and examples.classes
        X, n_models, n_outputs = self.sets.points, len(examples.trains), examples.y.shape[1]
        self.signs, self.given = (
            np.full(n_models * n_outputs, design.sign, np.float32),
            np.zeros((len(X), 1), X.dtype),
        )
        if filters is not None:
            self.signs, self.given = filters.signs, filters.values
        targets = np.tile(examples.y - 0.5 if self.logistic else examples.standard, n_models) * self.signs
        self.targets = (targets + 0.5 * self.logistic).astype(np.float32)
        self.masses = examples.masses.repeat(n_outputs, axis=1)
        self.scorer = _Scorer(X, n_models, n_outputs, design, self.rng)
        self.whole = self.sets.offsets[:-1], self.sets.point_weights().astype(np.float32)[:, None]
        self.scores = self.scorer.gain * self.given
        self.shape = self.pool.start(self.scores, *self.whole).astype(np.float32)
        self.pooled = self.pool(self.shape, self.scores, *self.whole)
        self.level = -(self.masses * self.pooled.outputs).sum(axis=0)
        # Few points are soon seen many times over.
        n_steps = min(design.n_steps, max(_FEWEST_STEPS, _MOST_EPOCHS * len(X) // _BATCH))
        n_steps = int(n_steps * examples.effort**0.5)
        self.round_length = n_steps // len(design.sample_sizes)
        parameters = [*self.scorer.parameters, self.shape[:, None]]
        self.adam = _Adam(parameters, self.round_length * len(design.sample_sizes), design.rate)

    def _errors(self, outputs: Floats, bags: Ints | slice) -> Floats:
        """The loss's slopes in these bags' outputs, after a step of the level towards its best for them."""
        masses = self.masses[bags] / self.masses[bags].sum(axis=0).clip(min=1e-9)

        def errors() -> Floats:
            shifted = outputs + self.level
            return masses * ((expit(shifted) if self.logistic else shifted) - self.targets[bags])

        self.level -= errors().sum(axis=0) * (4 if self.logistic else 1)
        return errors()

    def train(self, sample_size: int) -> None:
        sampler, X, n = _Sampler(self.sets, self.pooled.parts), self.sets.points, len(self.sets)
        n_bags = int(np.clip(_BATCH // np.minimum(self.sets.sizes, sample_size).mean(), 16, n))
        for _ in range(self.round_length):
            bags = np.sort(self.rng.choice(n, n_bags, replace=False))
            rows, sizes, weights = sampler.draw(bags, sample_size, self.rng)
            batch = X.take(rows, axis=0), self.given.take(rows, axis=0)
            pooled = self.pool(self.shape, self.scorer(*batch), np.cumsum(sizes) - sizes, weights)
            errors = self._errors(pooled.outputs, bags)
            gradients = self.scorer.gradients(
                *batch, pooled.slopes * errors.repeat(sizes, axis=0), _DECAY / n
            )
            self.adam.step([*gradients, (pooled.by_shape * errors).sum(axis=1, keepdims=True)])
        blocks = (in_blocks(each, _BATCH * device_of(X).room) for each in (X, self.given))
        self.scores = np.vstack(list(map(self.scorer, *blocks, strict=True)))
        self.pooled = self.pool(self.shape, self.scores, *self.whole)
        self._errors(self.pooled.outputs, slice(None))

    def outputs(self) -> Floats:
        return self.signs * (self.pooled.outputs + self.level)

    def function(self) -> SetFunction:
        """A new point's score may lie half the range of the examples' scores beyond it."""
        low, high = self.scores.min(axis=0).astype(float), self.scores.max(axis=0).astype(float)
        scores = chain(
            self.scorer.predictor(self.view, self.filters), Clip(1.5 * low - high / 2, 1.5 * high - low / 2)
        )
        function = self.pool.function(self.shape.astype(float), scores)
        return replace(function, link=chain(function.link, affine(self.signs, self.signs * self.level)))
