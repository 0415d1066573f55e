"""One noisy, unbiased value of a property at each design point, to which textbook inference applies."""

from dataclasses import dataclass, replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.multiobs.components import loss_for
from bagwise.multiobs.design.points import DesignPoints
from bagwise.multiobs.properties.statistics import Mean, Property, Statistic
from bagwise.multiobs.targets.sources import Targets, own_targets, with_pure_error

# Replicates speak alone where this share of the points has them: they owe nothing to a model of the mean.
_REPLICATED = 0.8


@dataclass(frozen=True)
class Evidence:
    """Values, with the model's `held_out` and `fitted` ones at every point, and a `link` that suits them.

    They are of the property's one component or, if it has several, of the property. The model's values are
    None where they were not held out. The `parts` are the same values, split by parts of the points' labels.
    """

    points: DesignPoints
    targets: Targets
    link: str
    held_out: Floats | None
    fitted: Floats | None
    parts: Targets | None = None

    def clusters(self, targets: Targets) -> Ints | None:
        """Codes that values share if they may err together."""
        groups = self.points.table.groups
        codes = targets.blocks if groups is None else groups[self.points.rows[targets.at]]
        if codes is None or len(np.unique(codes)) in (1, len(codes)):
            return None
        return np.unique(codes, return_inverse=True)[1]


def by_point(targets: Targets) -> Targets:
    """The meta-samples at one point share labels, and count as one."""
    at, first, codes = np.unique(targets.at, return_index=True, return_inverse=True)
    weights: Floats = np.bincount(codes, targets.weights).astype(float)
    values = np.bincount(codes, targets.weights * targets.values) / weights
    return Targets(at, values, weights, None if targets.blocks is None else targets.blocks[first])


def _targets(statistic: Statistic, given: Targets | None, points: DesignPoints) -> Targets:
    own = own_targets(points, statistic)
    return own if given is None or len(own.at) >= _REPLICATED * len(points) else by_point(given)


def _pseudo_values(wanted: Property, targets: list[Targets], start: Floats) -> Targets:
    """The property at `start`, plus its slope in each component times that component's residual."""
    paired = [
        each for each, part in zip(targets, wanted.components, strict=True) if not isinstance(part, Mean)
    ]
    common = (paired or targets)[-1]
    common = common.take(np.flatnonzero(np.all([np.isin(common.at, each.at) for each in targets], axis=0)))
    start = start[:, common.at]
    residuals = np.array([each.values[np.searchsorted(each.at, common.at)] for each in targets]) - start
    step, level = 1e-7, wanted.combine(*start)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = level + (wanted.combine(*(start + step * residuals)) - level) / step
    return replace(common, values=values).take(np.flatnonzero(np.isfinite(values)))


def gather_evidence(
    wanted: Property,
    points: DesignPoints,
    paired: dict[int, Targets],
    held_out: Floats | None,
    fitted: Floats,
) -> Evidence:
    """From the `paired` components' targets, and all components' values at the points, a row for each."""
    targets = [_targets(each, paired.get(k), points) for k, each in enumerate(wanted.components)]
    if len(targets) == 1:
        statistic, found = wanted.components[0], targets[0]
        link = {"gamma": "log", "log": "logit"}.get(loss_for(found.values, statistic.bounds), "identity")
        parts = with_pure_error(found, points, statistic) if paired else found
        first, second = (None, None) if held_out is None else (held_out[0], fitted[0])
        return Evidence(points, found, link, first, second, parts if len(parts.at) > len(found.at) else None)
    found = _pseudo_values(wanted, targets, fitted if held_out is None else held_out)
    if held_out is None:
        return Evidence(points, found, "identity", None, None)
    return Evidence(points, found, "identity", wanted.combine(*held_out), wanted.combine(*fitted))
