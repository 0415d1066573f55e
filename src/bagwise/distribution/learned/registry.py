"""The set functions that a model of bags tries."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.distribution.learned.additive import splines
from bagwise.distribution.learned.examples import Examples, SetFunction, View, whitening
from bagwise.distribution.learned.network import DeepSet
from bagwise.distribution.learned.pools import Maximum, Mean, Share
from bagwise.distribution.learned.search import search
from bagwise.distribution.learned.witnesses import on_witnesses
from bagwise.learners.blending import blend_weights
from bagwise.learners.linear.scores import rising_line
from bagwise.predictors.algebra import Apply, chain
from bagwise.predictors.base import Predictor, predict_in_blocks
from bagwise.runtime.devices import HOST, Device
from bagwise.runtime.threads import thread_map

# The least partial correlation that is worth a pass over all points; and the least multiple of its standard
# error, which is high because eight functions try, and folds that share a chance pattern agree on it.
_WORTHWHILE = 0.15, 3.2
# Once no more than this share of the labels' variance is left, nothing more is looked for.
_SETTLED, _SETTLED_CLASSES = 1e-3, 0.2


class Workshop:
    """The `examples`, views of their points, and the `filters` that the search found.

    Training is quickest in "white" columns. In "tamed" ones a stray value cannot pass for a rare kind. Exact
    amounts can show a direction in which points hardly vary, but classes only fit its noise: the view for a
    "line" is wholly whitened for the first, and as given for the second.
    """

    def __init__(self, examples: Examples, n_jobs: int | None, device: Device) -> None:
        self.on_host, self.examples = examples.sets, replace(examples, sets=examples.sets.on(device))
        points = self.examples.sets.points
        views: dict[str, Predictor] = {"white": whitening(points, 0.3), "tamed": Apply("tame")}
        if not examples.classes:
            views["line"] = whitening(points, 0.005)
        self.views = {"line": View(chain(), points)}
        self.views |= {name: View(each, predict_in_blocks(each, points)) for name, each in views.items()}
        self.filters = search(self.examples, self.views["white"], n_jobs)

    def train(self, design: DeepSet, view: str, searched: bool = False) -> SetFunction | None:
        return design(self.examples, self.views[view], self.filters if searched else None)

    def passing(self) -> Floats:
        """Each bag's held-out shares of points that pass the filters, at a few thresholds."""
        sets, scores = self.examples.sets, self.filters.values
        thresholds = np.quantile(scores[:: 1 + len(scores) // 50_000], [0.97, 0.99, 0.997], axis=0)
        shares = (
            self.examples.held_out(sets.around(np.float32(1) * (scores > t)).means()) for t in thresholds
        )
        return np.hstack(list(shares))


def _rare_points(shop: Workshop) -> SetFunction | None:
    found = shop.train(DeepSet(Maximum(), (8,) * 8, 280, 24, logistic=True, rate=0.2), "tamed", searched=True)
    if found is None or not shop.examples.classes:
        return found
    return on_witnesses(shop.examples, shop.views["tamed"], shop.filters.signs, found)


_FEW, _GROWING = (16,) * 4, (16, 32, 128, 256)
_MAXIMUM = DeepSet(Maximum(), _FEW, 100, logistic=True)

# In stages: a function is trained, and kept, only as far as it adds to those of the stages before.
# The last is the slowest, and is left out at low effort.
SET_FUNCTIONS: list[dict[str, Callable[[Workshop], SetFunction | None]]] = [
    {"rare points": _rare_points},
    {
        "maximum": lambda shop: shop.train(_MAXIMUM, "line"),
        "minimum": lambda shop: shop.train(replace(_MAXIMUM, sign=-1), "line"),
        "share": lambda shop: shop.train(DeepSet(Share(), _GROWING, 240), "line"),
        "mean of splines": lambda shop: splines(replace(shop.examples, sets=shop.on_host)),
        "rare share": lambda shop: shop.train(DeepSet(Share(), _GROWING, 160, 16), "white", searched=True),
    },
    {
        "waves": lambda shop: shop.train(DeepSet(Mean(), (4, 8, 32, 128), 600, 32, "sin"), "white"),
        "deep set": lambda shop: shop.train(DeepSet(Mean(), _GROWING, 480, 24), "white"),
    },
]


def _left_by(examples: Examples, held_out: list[Floats]) -> Floats:
    """The residuals of the best blend of these scores and the linear model."""
    known = ~np.isnan(examples.residuals + held_out[0]).any(axis=1)
    y, weights, left = examples.y[known], examples.weights[known], np.full(examples.y.shape, np.nan)
    response = Apply("expit" if examples.classes else "identity")
    lines = (rising_line(each[known], y, weights, examples.classes).predict(each[known]) for each in held_out)
    guesses = np.dstack([y - examples.residuals[known], *map(response.predict, lines)])
    left[known] = y - guesses @ blend_weights(guesses, y, weights)
    return left


def learn(
    examples: Examples, n_jobs: int | None, device: Device = HOST
) -> tuple[dict[str, SetFunction], Floats]:
    """The set functions that add something; and held-out features, of those and of the search."""
    shop, found = Workshop(examples, n_jobs, device), dict[str, tuple[SetFunction, Floats]]()
    examples = shop.examples

    def one(learner: Callable[[Workshop], SetFunction | None]) -> tuple[SetFunction, Floats] | None:
        if (function := learner(shop)) is None:
            return None
        scores = function.scores(examples.sets)
        adds = shop.examples.add_something(scores, *_WORTHWHILE)
        return (function, examples.held_out(scores)) if adds else None

    for stage in SET_FUNCTIONS[: -1 if examples.effort < 1 else None]:
        if found:
            shop.examples = replace(
                examples, residuals=_left_by(examples, [held for _, held in found.values()])
            )
            left = np.nanmean(shop.examples.residuals**2, axis=0)
            if (left <= (_SETTLED_CLASSES if examples.classes else _SETTLED) * examples.y.var(axis=0)).all():
                break
        results = zip(stage, thread_map(one, stage.values(), n_jobs), strict=True)
        found |= {name: each for name, each in results if each is not None}
    features = np.hstack([shop.passing(), *(held_out for _, held_out in found.values())])
    return {name: function for name, (function, _) in found.items()}, features
