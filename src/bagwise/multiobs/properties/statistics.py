"""Functions of m labels whose expectations are regressed on x, each with its U-statistic."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb, prod
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.multiobs.properties.label_sets import LabelSets

ANY, POSITIVE, SHARE = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


class Property:
    """A feature of the distribution of a row's label, computed from the expectations of `components`."""

    @property
    def components(self) -> tuple[Statistic, ...]:
        raise NotImplementedError

    @property
    def n_labels(self) -> int:
        """How many labels a meta-sample needs."""
        return max(statistic.n_observations for statistic in self.components)

    @property
    def on_classes(self) -> bool:
        return self.components[0].takes_classes

    @property
    def bounds(self) -> tuple[float, float]:
        return ANY

    def combine(self, *values: Floats) -> Floats:
        """The property, from a value for each of the components."""
        raise NotImplementedError

    def unit(self, *earlier: Floats) -> Floats | None:
        """The natural size of the component that follows those given; it is regressed in this unit."""
        return None

    def check(self, *values: Floats) -> None:
        """Raise if the property makes no sense where the components have these values."""


class Statistic(Property):
    """E target(Y₁..Y_m), for `n_observations` independent draws at x.

    A subclass defines `target`, and overrides `average` where a closed form exists. It may say that its
    values keep within `bounds`, that it `ignores_shift` of the labels, or that it `takes_classes`.
    """

    n_observations: int = 2
    ignores_shift: bool = False
    takes_classes: bool = False

    @property
    def n_targets(self) -> int:
        return 1

    @property
    def components(self) -> tuple[Statistic, ...]:
        return (self,)

    def combine(self, *values: Floats) -> Floats:
        return values[0]

    def target(self, labels: Floats) -> Floats:
        """A value for each line of `labels`, shape (n, m); with several targets, (n, m, n_targets)."""
        raise NotImplementedError

    def average(self, sets: LabelSets) -> Floats:
        """The mean of `target` over all ordered m-tuples of each set."""
        columns = 0 if self.n_targets == 1 else slice(None)
        return sets.average(lambda labels: self.target(labels[:, :, columns]), self.n_observations)

    def of_noise(self, noise: Floats) -> Floats | None:
        """A target from single labels whose mean is known to be zero, if the statistic is a second moment."""
        return None

    def undiluted(self, values: Floats, variances: Floats, kept: Floats) -> tuple[Floats, Floats]:
        """The statistic, from its values for noise of the right `variances` that has `kept` only a share of
        its cumulant of order `n_observations`; and how much each then weighs."""
        return values, np.ones(len(values))


def require_count(value: object, name: str, least: int, most: int = 64) -> None:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


@dataclass(frozen=True)
class Mean(Statistic):
    """E[Y | x], which needs one label only. A `divisor` has to keep clear of zero."""

    divisor: bool = False
    n_observations = 1

    def target(self, labels: Floats) -> Floats:
        return labels[:, 0]

    def average(self, sets: LabelSets) -> Floats:
        return sets.mean(sets.labels[:, 0])


@dataclass(frozen=True)
class Covariance(Statistic):
    """The covariance of two columns of y given x: the mean of (Y₁ - Y₂)(Z₁ - Z₂) / 2.

    Examples
    --------
    >>> Covariance().target(np.array([[[0.0, 1.0], [2.0, 4.0]]]))
    array([3.])
    """

    first: int = 0
    second: int = 1
    ignores_shift = True

    @property
    def bounds(self) -> tuple[float, float]:
        return POSITIVE if self.first == self.second else ANY

    @property
    def n_targets(self) -> int:
        return max(self.first, self.second) + 1

    def target(self, labels: Floats) -> Floats:
        return 0.5 * self.of_noise((labels[:, 0] - labels[:, 1]).reshape(len(labels), -1))

    def average(self, sets: LabelSets) -> Floats:
        return sets.total(sets.deviations(self.first) * sets.deviations(self.second)) / (sets.sizes - 1)

    def of_noise(self, noise: Floats) -> Floats:
        return noise[:, self.first] * noise[:, self.second]


@dataclass(frozen=True)
class Variance(Covariance):
    """Var[Y | x], the mean of (Y₁ - Y₂)² / 2: the noise alone, without any model's error.

    Examples
    --------
    >>> Variance().target(np.array([[1.0, 3.0]]))
    array([2.])
    """

    second: int = 0


@dataclass(frozen=True)
class CentralMoment(Statistic):
    """E[(Y - E Y)^order | x], by its unbiased kernel of `order` labels.

    Examples
    --------
    >>> CentralMoment(2).target(np.array([[1.0, 3.0]]))
    array([2.])
    """

    order: int = 3
    ignores_shift = True

    def __post_init__(self) -> None:
        require_count(self.order, "order", 2, 8)
        object.__setattr__(self, "n_observations", self.order)

    @property
    def components(self) -> tuple[Statistic, ...]:
        """The variance comes first: in its unit, the targets are about equally noisy everywhere."""
        return (Variance(),) if self.order == 2 else (Variance(), self)

    def unit(self, *earlier: Floats) -> Floats | None:
        return np.maximum(earlier[0] ** (self.order / 2), 1e-300) if earlier else None

    def combine(self, *values: Floats) -> Floats:
        return values[-1] if self.order % 2 else np.maximum(values[-1], values[0] ** (self.order / 2))

    def target(self, labels: Floats) -> Floats:
        return self.average(
            LabelSets.from_tuples(labels.reshape(-1, 1), np.arange(labels.size).reshape(labels.shape))
        )

    def undiluted(self, values: Floats, variances: Floats, kept: Floats) -> tuple[Floats, Floats]:
        normal = 0 if self.order % 2 else prod(range(1, self.order, 2)) * variances ** (self.order / 2)
        # The difference from a single neighbour keeps no skew at all.
        return normal + (values - normal) / kept.clip(min=0.2), kept.clip(min=0.02) ** 2

    def average(self, sets: LabelSets) -> Floats:
        """A sum of terms E[Y^(k - j)] E[Y]^j, each from j + 1 distinct labels by Newton's identities."""
        deviations, k = sets.deviations(), self.order
        sums = [sets.total(deviations**power) for power in range(k + 1)]
        elementary: list[Any] = [np.ones(sets.n_sets)]
        for j in range(1, k + 1):
            elementary.append(sum((-1) ** (i - 1) * elementary[j - i] * sums[i] for i in range(1, j + 1)) / j)
        subsets, moment = np.ones(sets.n_sets), np.zeros(sets.n_sets)
        for j in range(k):
            with_power = sum((-1) ** i * sums[k - j + i] * elementary[j - i] for i in range(j + 1))
            moment += (-1) ** j * comb(k, j) * with_power / (subsets * (sets.sizes - j))
            subsets = subsets * (sets.sizes - j) / (j + 1)
        return moment + (-1) ** k * elementary[k] / subsets


def _share_of_subsets(part: Floats, whole: Floats, m: int) -> Floats:
    """C(part, m) / C(whole, m)."""
    return np.prod([np.maximum(part - j, 0) / (whole - j) for j in range(m)], axis=0)


@dataclass(frozen=True)
class Agreement(Statistic):
    """The chance that `order` labels are all equal, Σp^order. Labels may be of any type.

    Examples
    --------
    >>> Agreement().target(np.array([[4, 4], [4, 7]]))
    array([1., 0.])
    """

    order: int = 2
    takes_classes = True

    def __post_init__(self) -> None:
        require_count(self.order, "order", 2)
        object.__setattr__(self, "n_observations", self.order)

    @property
    def bounds(self) -> tuple[float, float]:
        return SHARE

    def target(self, labels: Floats) -> Floats:
        return (labels == labels[:, :1]).all(axis=1).astype(float)

    def average(self, sets: LabelSets) -> Floats:
        tally = sets.tallied()
        shares = _share_of_subsets(tally.counts, tally.sizes[tally.owners], self.order)
        return tally.total(shares / tally.counts)


@dataclass(frozen=True)
class Excess(Statistic):
    """How far the greatest of m labels lies above their mean; with `sign` -1, the least below it."""

    n_observations: int = 2
    sign: int = 1
    ignores_shift = True

    def __post_init__(self) -> None:
        require_count(self.n_observations, "n_observations", 2)

    @property
    def bounds(self) -> tuple[float, float]:
        return POSITIVE

    def target(self, labels: Floats) -> Floats:
        return (self.sign * (labels - labels.mean(axis=1, keepdims=True))).max(axis=1)

    def average(self, sets: LabelSets) -> Floats:
        tally = LabelSets(self.sign * sets.labels, sets.owners, sets.counts, sets.n_sets).tallied()
        sizes, m = tally.sizes[tally.owners], self.n_observations
        greatest = _share_of_subsets(tally.ranks + tally.counts, sizes, m) - _share_of_subsets(
            tally.ranks, sizes, m
        )
        return tally.total(greatest * tally.deviations() / tally.counts)


@dataclass(frozen=True, kw_only=True)
class Declared(Statistic):
    """A statistic whose traits are arguments, as those of a user's function or loss are."""

    low: float = -np.inf
    high: float = np.inf
    ignores_shift: bool = False
    takes_classes: bool = False
    n_columns: int = 1

    def __post_init__(self) -> None:
        require_count(self.n_observations, "n_observations", 1)
        if not self.low < self.high:
            raise ValueError(f"low must be below high; they are {self.low} and {self.high}.")

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.low), float(self.high)

    @property
    def n_targets(self) -> int:
        return self.n_columns


@dataclass(frozen=True)
class Expectation(Declared):
    """The expectation of your own function of several labels drawn at the same x.

    Parameters
    ----------
    function : callable
        Takes `n_observations` arrays, the first label of every meta-sample, the second and so on, and
        returns an array. With `n_columns` above 1, each has a column per target. It need not be symmetric.
    n_observations : int
    low, high : float
        Predictions keep within these.
    ignores_shift : bool
        Whether adding a constant to all labels leaves the function unchanged, which allows centring.
    takes_classes : bool
        Whether labels are classes of any type, which the function sees as their positions in sorted order.
    n_columns : int
        The number of columns of y.

    Examples
    --------
    >>> close = Expectation(lambda a, b: abs(a - b) < 1, low=0, high=1, ignores_shift=True)
    >>> close.target(np.array([[0.0, 0.5], [0.0, 3.0]]))
    array([1., 0.])
    """

    function: Callable[..., Floats]
    n_observations: int = 2

    def target(self, labels: Floats) -> Floats:
        return checked_values(self.function(*labels.swapaxes(0, 1)), len(labels), "function")


def checked_values(returned: object, n: int, what: str) -> Floats:
    """What a user's function returned for n meta-samples, as finite floats."""
    values = np.asarray(returned, dtype=float)
    if values.shape != (n,):
        raise ValueError(
            f"The property's {what} returned shape {values.shape}: return one number a meta-sample."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"The property's {what} returned NaN or infinity: it must be finite for all labels.")
    return values
