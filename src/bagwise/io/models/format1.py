"""Format 1, which stored the classes that fitted a model, translated to predictors as it is read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.table import Column
from bagwise.distribution.representations.base import Representation
from bagwise.distribution.representations.codebook import Codebook
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.statistics import BagStatistics
from bagwise.distribution.stack import Stack
from bagwise.io.models.codec import Unpacker
from bagwise.io.models.saved_types import find_type
from bagwise.kernels.formulas import Gaussian
from bagwise.learners.features import Features
from bagwise.learners.task import RESPONSES
from bagwise.multiobs.design.inputs import RowEncoder
from bagwise.multiobs.forecast.model import Forecaster
from bagwise.multiobs.forecast.visited import Visited
from bagwise.multiobs.properties.derived import as_property
from bagwise.multiobs.targets.centers import power_sum
from bagwise.predictors.algebra import (
    Apply,
    Clip,
    Join,
    Linear,
    Power,
    Product,
    Select,
    Sum,
    affine,
    chain,
    constant,
    extended,
    zeroing,
)
from bagwise.predictors.base import Predictor
from bagwise.predictors.kernels import Drift, RadialBasis, RadialExpansion
from bagwise.predictors.splines import Spline
from bagwise.predictors.trees import TreeEnsemble
from bagwise.uncertainty.disagreement import Disagreement


def _bumpy_linear(linear: Linear, centers: Floats, width: float) -> Predictor:
    """Linear in the columns, and in exp(-distance² / width) from each centre."""
    if not len(centers):
        return linear
    basis = RadialBasis.on_features(Gaussian(), centers).with_bandwidth((width / 2) ** 0.5)
    return chain(extended(RadialExpansion(basis, affine(np.ones(len(centers))))), linear)


def _hurdle(pile: float, logit: Predictor, distance: Predictor) -> Predictor:
    return chain(Product((chain(logit, Apply("expit")), distance)), affine(1.0, pile))


def _scale_model(
    unit: float,
    columns: Ints,
    members: Any = None,
    floor: float = 0.0,
    power: float = 1.0,
    levels: Any = None,
) -> Predictor:
    """unit · (floor + three members' root mean square) ** power, with the spline held near the forest."""
    if members is None:
        return constant(unit)
    spline, boosting, forest = members
    forest = chain(forest, Clip(low=floor**2), affine(2 / np.pi), Power(0.5), Apply("log"))
    ratio, leash = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 1]]), np.array([np.log(4), np.inf, np.inf])
    held = chain(Linear(ratio, np.zeros(3)), Clip(-leash, leash), Linear(2 * np.abs(ratio), np.zeros(3)))
    mean = chain(Apply("exp"), Linear(np.full((3, 1), 1 / 3), np.zeros(1)), Power(0.5))
    scale = chain(
        Select(columns),
        Join((spline, boosting, forest)),
        held,
        mean,
        affine(1.0, floor),
        Power(power),
        affine(unit),
    )
    return scale if levels is None else Product((scale, chain(levels, Apply("exp"))))


def _views(
    features: BagStatistics, embedding: Any, focus: Any, words: Floats, components: Linear
) -> BagEncoder:
    maps = {"embedding": embedding, "screened columns": focus}
    representations = {
        name: Representation(each, wide=True) for name, each in maps.items() if each is not None
    }
    embedded = np.arange(len(components.coefficients))
    roots = chain(Select(len(embedded) + np.arange(len(words))), Power(0.5))
    derived = Join((roots, chain(Select(embedded), components)))
    return BagEncoder(features, representations | {"codebook": Representation(Codebook(words))}, derived)


def _stack(
    views: BagEncoder, members: Any, weights: Floats, slope: Floats, offset: Floats, bounds: Floats
) -> Stack:
    # Under a slope of zero, a trace of it keeps the members' proportions, which the error model reads.
    return Stack(views, Sum(members, (slope[:, None] + 1e-290) * weights, offset), bounds)


def _record(**defaults: Any) -> Callable[..., Any]:
    """For a type that can be translated only once the columns of its estimator are known."""
    return lambda **fields: SimpleNamespace(**defaults | fields)


_RETIRED: dict[str, Callable[..., Any]] = {
    "BagFeatures": BagStatistics,
    "BagMember": lambda name, columns, predictor: chain(Select(columns), predictor),
    "BumpyLinear": _bumpy_linear,
    "CenterSummary": _record(),
    "Forecaster": _record(levels=None, donors=None, level_doubts=None),
    "Hurdle": _hurdle,
    "MeanModel": _record(offset=0.0),
    "Member": _record(),
    "Mixture": _record(muted=()),
    "OuterKernel": RadialBasis,
    "OuterRidge": lambda outer, linear: RadialExpansion(outer, linear),
    "Projected": lambda directions, predictor: chain(
        Linear(directions, np.zeros(directions.shape[1])), predictor
    ),
    "PropertyModel": _record(),
    "RowEncoder": lambda bags, **fields: RowEncoder(bags=bags and BagEncoder(bags, decimals=None), **fields),
    "ScaleModel": _scale_model,
    "Stack": _stack,
    "Views": _views,
    "Visited": lambda doubts, **fields: Visited(disagreement=doubts, **fields),
}


def _reading(predictor: Any, features: Features) -> Predictor:
    """Trees read the plain columns; splines the dense ones and large categories' codes; others the dense."""
    columns = features.views["plain" if isinstance(predictor, TreeEnsemble) else "dense"]
    return chain(Select(_with_codes(features) if isinstance(predictor, Spline) else columns), predictor)


def _with_codes(features: Features) -> Ints:
    coded = features.views["coded"]
    return np.r_[features.views["dense"], coded[features.categorical[coded]]]


def _summed(parts: Sequence[Predictor], weights: Floats, offset: float, features: Features) -> Sum:
    width = parts[0].predict(features.values).shape[1]
    return Sum(tuple(parts), np.tile(weights, (width, 1)).astype(float), np.full(width, float(offset)))


def _mixture(mixture: Any, features: Features) -> Predictor:
    def member(old: Any) -> Predictor:
        scores = _summed(
            [_reading(each, features) for each in old.predictors], np.ones(len(old.predictors)), 0, features
        )
        return chain(scores, Apply(RESPONSES[old.link]))

    weights, offsets = np.array([(old.weight, old.offset) for old in mixture.members]).T
    total = _summed([member(old) for old in mixture.members], weights, weights @ offsets, features)
    muted = np.flatnonzero(np.isin(features.sources, mixture.muted))
    return chain(
        zeroing(muted, features.width) if len(muted) else chain(), total, Clip(mixture.low, mixture.high)
    )


def _property_model(old: Any, features: Features) -> Predictor:
    more, first, summary = features, chain(), old.summary
    if summary is not None:
        centers = Join(tuple(_mixture(center, features) for center in summary.centers))
        finish = power_sum(summary.power, centers.predict(features.values).shape[1])
        first = chain(
            extended(chain(centers, finish, affine(1 / summary.scales, -summary.offsets / summary.scales)))
        )
        more = features.joined(np.zeros((1, len(summary.scales))), summary.alone)
    pairs = zip(old.components, old.summarized, strict=True)
    return chain(
        first, Join(tuple(_mixture(each, more if summarized else features) for each, summarized in pairs))
    )


def _forecaster(old: Any, features: Features) -> Forecaster:
    dense, coded, mean = Select(features.views["dense"]), _with_codes(features), old.mean
    process, moments = chain(dense, mean.process), _reading(mean.forest, features)
    n_folds = len(mean.forest.intercept) // 2
    forest = chain(moments, Linear(np.tile([[1 / n_folds], [0]], (n_folds, 1)), np.zeros(1)))
    splines = mean.splines and chain(dense, mean.splines)
    boosting, levels = (each and _reading(each, features) for each in (mean.boosting, old.levels))
    members = zip((process, splines, forest, boosting, levels), (*mean.weights, 1.0), strict=True)
    used = {member: weight for member, weight in members if member and weight}
    readers: list[Predictor] = [Select(np.r_[features.width + np.arange(3), coded])]
    if old.level_doubts is not None:
        readers.append(chain(Select(coded), old.level_doubts, affine(1.0, 1.0), Apply("log")))
    return Forecaster(
        old.center,
        old.unit,
        Sum(tuple(used), np.array([list(used.values())], float), np.array([float(mean.offset)])),
        Disagreement(process, moments, mean.typical),
        replace(old.errors, scale=chain(Join(tuple(readers)), old.errors.scale)),
        chain(dense, Drift(mean.process)),
        old.visited,
        old.noise and _mixture(old.noise, features.joined(np.zeros((1, 2)))),
        old.donors,
    )


def _layout(rows: RowEncoder) -> Features:
    return rows.features(np.zeros((1, len(rows.encoder.columns))))


def _in_hours(**fields: Any) -> Column:
    """`bagwise fit` took durations in hours, which its columns must remember."""
    return Column(**fields, unit="h" if fields["kind"] == "number" else "")


def read(tree: Any, arrays: Sequence[Array], by_command: bool) -> Any:
    """The estimator that a tree of format 1 describes."""
    builders = _RETIRED | ({"Column": _in_hours} if by_command else {})
    model = Unpacker(arrays, lambda name: builders.get(name) or find_type(name)).unpack(tree)
    if tree["type"] == "MeanVarianceRegressor":
        model.model_ = _forecaster(model.model_, _layout(model.row_encoder_))
        vars(model).setdefault("small_bags_", None)
    if tree["type"] == "PropertyRegressor":
        model.model_ = _property_model(model.model_, _layout(model.encoder_))
        if "property_" not in vars(model):
            model.property_ = as_property(model.property)
    return model
