"""Szabó et al.'s theorem, with N = ℓ^a points in each of ℓ bags: python examples/bag_size.py [RUNS].

A bag is drawn from N(m, 1), and its label is the law's mean of 2·sin(x), plus noise. The excess risk is
measured on the laws themselves, as in the theorem: on bags that are quadrature rules. Saves bag_size.png.
"""

import sys
import warnings

import numpy as np
from matplotlib.figure import Figure

from bagwise import Bags, DistributionRidge, UnfamiliarDataWarning

N_RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 30
N_BAGS, POWERS = np.array([12, 24, 48, 96]), (0, 0.5, 1, 1.5, 2)


def truth(means):
    return 2 * np.exp(-0.5) * np.sin(means)


grid, (nodes, masses) = np.linspace(-2, 2, 101), np.polynomial.hermite_e.hermegauss(12)
laws = Bags((grid[:, None] + nodes)[..., None], [masses] * len(grid), sampled=False)


def excess_risk(n_bags, power, seed):
    rng = np.random.default_rng([seed, n_bags])
    means = rng.uniform(-2, 2, n_bags)
    y = truth(means) + rng.normal(0, 0.3, n_bags)
    bags = rng.normal(means[:, None, None], 1, (n_bags, round(n_bags**power), 1))
    model = DistributionRidge(
        bandwidth=1.5, solver="features", n_components=64, scale=False, fit_intercept=False
    )
    # A dozen quadrature nodes stand for a whole law, and are no small sample.
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        return np.mean((model.fit(bags, y).predict(laws) - truth(grid)) ** 2)


figure = Figure(figsize=(6, 4.2), layout="constrained")
axes = figure.subplots()
print(f"Median excess risk at ℓ = {N_BAGS}")
for power in POWERS:
    risks = [np.median([excess_risk(n, power, seed) for seed in range(N_RUNS)]) for n in N_BAGS]
    print(
        f"a = {power:<3}", np.round(risks, 4), f"slope {np.polyfit(np.log(N_BAGS), np.log(risks), 1)[0]:.2f}"
    )
    axes.loglog(N_BAGS, risks, "o-", label=f"a = {power}")
axes.set(xlabel="bags, ℓ", ylabel="excess risk")
axes.set_xticks(N_BAGS, N_BAGS)
axes.set_xticks([], minor=True)
axes.legend(title="ℓᵃ points a bag")
figure.savefig("bag_size.png", dpi=110)
