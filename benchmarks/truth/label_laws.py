"""Simulated labels whose whole distribution is known.

A law takes a generator, and two columns `u` and `v` that are uniform on [0, 1], and draws a label for each.
Those in `EXPOSED` take an exposure too.
"""

import numpy as np
from scipy.special import expit


def normal(rng, u, v):
    return 3 * u + rng.normal(0, 0.5 + v)


def turning_skew(rng, u, v):
    return 2 * v + np.where(u > 0.5, 1, -1) * (rng.exponential(size=u.shape) - 1)


def thickening_tails(rng, u, v):
    return v + np.where(u < 0.5, rng.uniform(-1.7, 1.7, u.shape), rng.standard_t(3, u.shape) / 1.3)


def parting_modes(rng, u, v):
    gap = 0.95 * u
    return v + gap * rng.choice([-1, 1], u.shape) + rng.normal(0, np.sqrt(1 - gap**2) * 0.7)


def costs(rng, u, v):
    return (rng.random(u.shape) < expit(6 * u - 3.5)) * rng.lognormal(4 + 1.5 * v, 1.2)


def positive(rng, u, v):
    return rng.lognormal(2 * u, 0.4 + v)


def capped(rng, u, v):
    return (70 + 50 * u + rng.normal(0, 5 + 10 * v)).clip(max=100)


def counts(rng, u, v):
    return rng.poisson(np.exp(4 * u - 3) * rng.gamma(2, 0.5, u.shape)).astype(float)


def ratings(rng, u, v):
    return np.rint(1 + 5 * u + rng.normal(0, 0.5 + v)).clip(1, 6)


def unchanged_or_not(rng, u, v):
    """A point mass in the middle, as of prices that mostly stay."""
    return (rng.random(u.shape) < 0.1 + 0.7 * u) * rng.normal(2 * v - 1, 1)


def heaps(rng, u, v):
    exact = rng.lognormal(2 + u, 0.6)
    return np.where(rng.random(u.shape) < 0.3 + 0.5 * v, 10 * np.ceil(exact / 10), np.ceil(exact))


def events(rng, u, v, exposure):
    return rng.poisson(exposure * np.exp(2 * u - 1)).astype(float)


def claims(rng, u, v, exposure):
    return rng.gamma(1.5 * events(rng, u, v, exposure), 100 + 100 * v)


def gains(rng, u, v, exposure):
    return rng.normal(exposure * (2 * u - 1), np.sqrt(exposure) * (1 + v))


LAWS = (normal, turning_skew, thickening_tails, parting_modes, costs, positive, capped, counts, ratings)
LAWS += (unchanged_or_not, heaps)
EXPOSED = (events, claims, gains)


def oracle_crps(draws):
    """The expected CRPS of the true distributions, from a row of draws for each item."""
    return float(np.abs(draws[:, 1:] - draws[:, :-1]).mean() / 2)
