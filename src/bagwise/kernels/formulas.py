"""The point kernels. With r = ‖a - b‖ / bandwidth, each radial one is E[exp(-τr²/2)] for a random τ.

That law of τ gives its Fourier features. Its values come from `loops.apply_formula`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.kernels import loops


@dataclass(frozen=True)
class Kernel:
    """A kernel between points: one of the compiled formulas, and its shape s."""

    radial: ClassVar[bool] = True

    @property
    def formula(self) -> int:
        raise NotImplementedError

    @property
    def s(self) -> float:
        return float(getattr(self, "shape", 0))

    @property
    def smoothness(self) -> float:
        """The power of r at which the kernel leaves 1; a low one needs precise small distances."""
        return 2.0

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        """Draws of τ."""
        raise ValueError(f"{self!r} is not radial, so it has no Fourier features: use method='nystroem'.")

    def overwrite(self, squared: Floats) -> Floats:
        """Turn a contiguous array of r² into the kernel's values, in place."""
        loops.apply_formula(self.formula, self.s, squared.reshape(-1))
        return squared


@dataclass(frozen=True)
class Gaussian(Kernel):
    """exp(-r²/2)."""

    formula = loops.GAUSSIAN

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        return np.ones(n)


@dataclass(frozen=True)
class Exponential(Kernel):
    """exp(-r)."""

    formula = loops.EXPONENTIAL
    smoothness = 1.0

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        return 1 / rng.chisquare(1, n)


@dataclass(frozen=True)
class Matern32(Kernel):
    """(1 + √3·r) exp(-√3·r)."""

    formula, s = loops.MATERN, 3.0

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        return 3 / rng.chisquare(3, n)


@dataclass(frozen=True)
class Matern52(Kernel):
    """(1 + √5·r + 5r²/3) exp(-√5·r)."""

    formula, s = loops.MATERN, 5.0

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        return 5 / rng.chisquare(5, n)


@dataclass(frozen=True)
class GeneralizedT(Kernel):
    """1 / (1 + r^shape), for 0 < shape ≤ 2.

    Examples
    --------
    >>> from bagwise import set_kernel
    >>> set_kernel([[[0.0]]], [[[9.0]]], kernel=GeneralizedT(0.5)).round(6)
    array([[0.25]])
    """

    shape: float = 1.0

    @property
    def formula(self) -> int:
        return {2.0: loops.CAUCHY, 1.0: loops.LINEAR_T}.get(self.shape, loops.GENERALIZED_T)

    def __post_init__(self) -> None:
        if not 0 < self.shape <= 2:
            raise ValueError(f"The generalized_t kernel needs 0 < shape ≤ 2, not {self.shape!r}.")

    @property
    def smoothness(self) -> float:
        return self.shape

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        # 1/(1 + r^s) is the mean of exp(-E·r^s) for an exponential E, and exp(-r^s) mixes Gaussians by a
        # one-sided stable law of index s/2. Kanter's formula draws that; logarithms keep it in range.
        index, angle = self.shape / 2, rng.uniform(0, np.pi, n)
        outer, inner = np.log(rng.exponential(size=(2, n)))
        log_tau = (outer - np.log(np.sin(angle))) / index + np.log(2 * np.sin(index * angle))
        if index < 1:
            log_tau += (1 / index - 1) * (np.log(np.sin((1 - index) * angle)) - inner)
        return np.exp(log_tau.clip(max=100))


@dataclass(frozen=True)
class RationalQuadratic(Kernel):
    """(1 + r² / (2·shape))^-shape, for a positive shape."""

    shape: float = 2.0

    @property
    def formula(self) -> int:
        return {0.5: loops.MULTIQUADRIC, 2.0: loops.SQUARED_CAUCHY}.get(self.shape, loops.RATIONAL)

    def __post_init__(self) -> None:
        if not 0 < self.shape < np.inf:
            raise ValueError(f"The rational_quadratic kernel needs a positive shape, not {self.shape!r}.")

    def draw_precisions(self, rng: np.random.Generator, n: int) -> Floats:
        return rng.gamma(self.shape, 1 / self.shape, n)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(1 + ⟨a, b⟩ / bandwidth²)^shape, for a whole shape of 1 or more."""

    shape: int = 2
    radial = False

    @property
    def formula(self) -> int:
        return loops.LOW_POLYNOMIAL if self.shape <= 4 else loops.POLYNOMIAL

    def __post_init__(self) -> None:
        if self.shape < 1 or self.shape % 1:
            raise ValueError(f"The polynomial kernel needs a whole shape of 1 or more, not {self.shape!r}.")


@dataclass(frozen=True)
class DotProduct(Kernel):
    """⟨a, b⟩ / bandwidth². Between bags it is the product of their means, so it needs no loop."""

    radial = False


KERNELS: dict[str, Kernel] = {
    "gaussian": Gaussian(),
    "exponential": Exponential(),
    "cauchy": GeneralizedT(2.0),
    "generalized_t": GeneralizedT(),
    "inverse_multiquadric": RationalQuadratic(0.5),
    "rational_quadratic": RationalQuadratic(),
    "matern32": Matern32(),
    "matern52": Matern52(),
    "polynomial": Polynomial(),
    "linear": DotProduct(),
}


def as_kernel(kernel: str | Kernel) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise ValueError(
            f"Unknown kernel {kernel!r}. Use one of {', '.join(KERNELS)}, or an object from bagwise.kernels."
        )
    return KERNELS[kernel]


def check_positive(value: object, name: str) -> float:
    if not (isinstance(value, int | float | np.integer | np.floating) and 0 < value < np.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)
