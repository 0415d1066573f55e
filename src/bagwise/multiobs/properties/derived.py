"""Properties that are computed from the expectations of statistics, and the names of all properties."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.multiobs.properties.statistics import (
    Agreement,
    CentralMoment,
    Covariance,
    Excess,
    Expectation,
    Mean,
    Property,
    Statistic,
    Variance,
)


def _require_spread(variance: Floats, owner: Property) -> None:
    if not (variance > 0).all():
        raise ValueError(f"{type(owner).__name__} divides by the labels' noise, and they have none.")


@dataclass(frozen=True)
class Std(Property):
    """The standard deviation of the noise.

    Examples
    --------
    >>> Std().combine(np.array([9.0]))
    array([3.])
    """

    components = (Variance(),)

    def combine(self, *values: Floats) -> Floats:
        return np.sqrt(values[0])


@dataclass(frozen=True)
class GiniMeanDifference(Property):
    """E|Y₁ - Y₂|, a spread that heavy tails disturb less than the variance.

    Examples
    --------
    >>> gini = GiniMeanDifference()
    >>> gini.combine(gini.components[0].target(np.array([[1.0, 4.0]])))
    array([3.])
    """

    components = (Excess(2),)

    def combine(self, *values: Floats) -> Floats:
        return 2 * values[0]


@dataclass(frozen=True)
class Diversity(Property):
    """1 - Σp², the chance that two labels differ (the Gini-Simpson index).

    Examples
    --------
    >>> Diversity().combine(np.array([0.75]))
    array([0.25])
    """

    components = (Agreement(),)

    def combine(self, *values: Floats) -> Floats:
        return 1 - values[0]


@dataclass(frozen=True)
class Norm(Property):
    """The `order`-norm of the class probabilities, (Σp^order)^(1 / order).

    Examples
    --------
    >>> Norm(2).combine(np.array([0.25]))
    array([0.5])
    """

    order: int = 2

    @property
    def components(self) -> tuple[Statistic, ...]:
        return (Agreement(self.order),)

    def combine(self, *values: Floats) -> Floats:
        return values[0] ** (1 / self.order)


@dataclass(frozen=True)
class StandardizedMoment(Property):
    """The central moment of `order` over the standard deviation to that power, plus `offset`.

    The defaults give the skewness; order 4 with offset -3 gives the excess kurtosis.

    Examples
    --------
    >>> StandardizedMoment(4, offset=-3).combine(np.array([2.0]), np.array([12.0]))
    array([0.])
    """

    order: int = 3
    offset: float = 0.0

    @property
    def components(self) -> tuple[Statistic, ...]:
        return Variance(), CentralMoment(self.order)

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.order % 2 else 1 + self.offset, np.inf

    def unit(self, *earlier: Floats) -> Floats | None:
        return earlier[0] ** (self.order / 2) if earlier else None

    def combine(self, *values: Floats) -> Floats:
        ratio = values[1] / values[0] ** (self.order / 2)
        return (ratio if self.order % 2 else np.maximum(ratio, 1)) + self.offset

    def check(self, *values: Floats) -> None:
        _require_spread(values[0], self)


@dataclass(frozen=True)
class Correlation(Property):
    """The correlation of the two columns of y given x.

    Examples
    --------
    >>> Correlation().combine(np.array([4.0]), np.array([9.0]), np.array([3.0]))
    array([0.5])
    """

    components = (Covariance(0, 0), Covariance(1, 1), Covariance(0, 1))

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    def unit(self, *earlier: Floats) -> Floats | None:
        return np.sqrt(earlier[0] * earlier[1]) if len(earlier) == 2 else None

    def combine(self, *values: Floats) -> Floats:
        return np.clip(values[2] / np.sqrt(values[0] * values[1]), -1, 1)

    def check(self, *values: Floats) -> None:
        _require_spread(np.minimum(values[0], values[1]), self)


@dataclass(frozen=True)
class Dispersion(Property):
    """Variance over mean: 1 for Poisson counts.

    Examples
    --------
    >>> Dispersion().combine(np.array([6.0]), np.array([3.0]))
    array([2.])
    """

    components = (Variance(), Mean(divisor=True))

    def combine(self, *values: Floats) -> Floats:
        return values[0] / values[1]


@dataclass(frozen=True)
class CoefficientOfVariation(Property):
    """Standard deviation over mean.

    Examples
    --------
    >>> CoefficientOfVariation().combine(np.array([4.0]), np.array([10.0]))
    array([0.2])
    """

    components = (Variance(), Mean(divisor=True))

    def combine(self, *values: Floats) -> Floats:
        return np.sqrt(values[0]) / values[1]


@dataclass(frozen=True)
class SharpeRatio(Property):
    """The mean's excess over `risk_free`, over the standard deviation.

    Examples
    --------
    >>> SharpeRatio(risk_free=1.0).combine(np.array([4.0]), np.array([2.0]))
    array([0.5])
    """

    risk_free: float = 0.0
    components = (Variance(), Mean())

    def combine(self, *values: Floats) -> Floats:
        return (values[1] - self.risk_free) / np.sqrt(values[0])

    def check(self, *values: Floats) -> None:
        _require_spread(values[0], self)


@dataclass(frozen=True)
class MeanPlusStd(Property):
    """The mean plus `factor` standard deviations; a negative factor gives a lower bound.

    Examples
    --------
    >>> MeanPlusStd(-2.0).combine(np.array([4.0]), np.array([10.0]))
    array([6.])
    """

    factor: float = 1.0
    components = (Variance(), Mean())

    def combine(self, *values: Floats) -> Floats:
        return values[1] + self.factor * np.sqrt(values[0])


@dataclass(frozen=True)
class ExpectedMaximum(Property):
    """The expected greatest of `n_observations` labels: the mean, plus a part that ignores a shift.

    Examples
    --------
    >>> ExpectedMaximum(2).combine(np.array([0.5]), np.array([3.0]))
    array([3.5])
    """

    n_observations: int = 2

    @property
    def components(self) -> tuple[Statistic, ...]:
        return Excess(self.n_observations), Mean()

    def combine(self, *values: Floats) -> Floats:
        return values[1] + values[0]


@dataclass(frozen=True)
class ExpectedMinimum(Property):
    """The expected least of `n_observations` labels.

    Examples
    --------
    >>> ExpectedMinimum(2).combine(np.array([0.5]), np.array([3.0]))
    array([2.5])
    """

    n_observations: int = 2

    @property
    def components(self) -> tuple[Statistic, ...]:
        return Excess(self.n_observations, sign=-1), Mean()

    def combine(self, *values: Floats) -> Floats:
        return values[1] - values[0]


NAMED: dict[str, Property] = {
    "variance": Variance(),
    "std": Std(),
    "agreement": Agreement(),
    "diversity": Diversity(),
    "gini_mean_difference": GiniMeanDifference(),
    "skewness": StandardizedMoment(3),
    "kurtosis": StandardizedMoment(4, offset=-3.0),
    "covariance": Covariance(),
    "correlation": Correlation(),
    "dispersion": Dispersion(),
    "coefficient_of_variation": CoefficientOfVariation(),
    "sharpe_ratio": SharpeRatio(),
    "expected_minimum": ExpectedMinimum(),
    "expected_maximum": ExpectedMaximum(),
}


def as_property(given: Any) -> Property:
    """A property from its name, or from a function that has an argument for each label."""
    if isinstance(given, Property):
        return given
    if isinstance(given, str) and given in NAMED:
        return NAMED[given]
    if isinstance(given, type) and issubclass(given, Property):
        raise ValueError(f"property is a class: pass an instance, {given.__name__}().")
    if callable(given):
        arguments = signature(given).parameters.values()
        count = sum(a.default is a.empty and a.kind < a.VAR_POSITIONAL for a in arguments)
        if count < 2:
            raise ValueError(
                "A function given as the property needs an argument for each label, as in "
                "`lambda y1, y2: abs(y1 - y2)`. Otherwise use Expectation(function, n_observations)."
            )
        return Expectation(given, count)
    raise ValueError(
        f"Unknown property {given!r}. Use one of {', '.join(NAMED)}; an object from bagwise.properties; "
        "or a function of several labels."
    )
