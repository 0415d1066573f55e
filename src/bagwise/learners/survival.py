"""Textbook survival analysis: hazards, Cox's regression, the concordance and the Brier score.

`outcomes` have a column of times and one of events. Ties are handled as by Breslow.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri
from scipy.stats import norm

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.learners.crossfit import CrossFit, FoldList, pool_held_out
from bagwise.predictors.algebra import Linear

# Each is the number of events that a prior of no effect counts for.
_PENALTIES = (3000.0, 600.0, 120.0, 25.0, 5.0)


def hazards(outcomes: Floats, weights: Floats, risks: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """The distinct times, and the hazard at each for a log risk of zero."""
    times, codes = np.unique(outcomes[:, 0], return_inverse=True)
    at_risk = np.bincount(codes, weights * np.exp(risks))[::-1].cumsum()[::-1]
    return times, np.bincount(codes, weights * outcomes[:, 1]) / (at_risk + 1e-300)


def step_values(times: Floats, values: Floats, at: Floats, start: float, side: str = "right") -> Floats:
    """Of a function that is `start` at first, and steps to the `values` at the `times`."""
    return np.r_[start, values][np.searchsorted(times, at, side)]  # type: ignore[call-overload]


def kaplan_meier(outcomes: Floats, weights: Floats, at: Floats, side: str = "right") -> Floats:
    times, rates = hazards(outcomes, weights)
    return step_values(times, np.cumprod((1 - rates).clip(min=0)), at, 1.0, side)


def normal_scores(outcomes: Floats, weights: Floats) -> Floats:
    """How early each event came, on a normal scale; for a censored time, what is to be expected after it."""
    before, after = (kaplan_meier(outcomes, weights, outcomes[:, 0], side) for side in ("left", "right"))
    high, low = np.where(outcomes[:, 1] == 1, [before, after], [after, 0 * after])
    return (norm.pdf(ndtri(low)) - norm.pdf(ndtri(high.clip(max=1)))) / (high - low).clip(min=1e-12)


def cox_loss(
    risks: Floats, outcomes: Floats, weights: Floats, codes: Ints | None = None
) -> tuple[float, Floats]:
    """Minus the log partial likelihood, and its gradient. `codes` are the ranks of the distinct times."""
    codes = np.unique(outcomes[:, 0], return_inverse=True)[1] if codes is None else codes
    risks, events = (risks - risks.max()).clip(min=-600), weights * outcomes[:, 1]
    at_risk, n_events = (
        np.bincount(codes, weights * np.exp(risks))[::-1].cumsum()[::-1],
        np.bincount(codes, events),
    )
    expected = weights * np.exp(risks) * np.cumsum(n_events / at_risk)[codes]
    return float(n_events @ np.log(at_risk) - events @ risks), expected - events


def fit_cox(
    X: Floats,
    outcomes: Floats,
    weights: Floats,
    penalty: float,
    start: Floats | None = None,
    positive: bool = False,
) -> Floats:
    """The coefficients, under a ridge `penalty`."""
    codes, unit = np.unique(outcomes[:, 0], return_inverse=True)[1], 1 + weights @ outcomes[:, 1]

    def loss(beta: Floats) -> tuple[float, Floats]:
        value, slopes = cox_loss(X @ beta, outcomes, weights, codes)
        return float((value + penalty * beta @ beta / 2) / unit), (slopes @ X + penalty * beta) / unit

    start, bounds = (
        np.zeros(X.shape[1]) if start is None else start,
        [(0, None)] * X.shape[1] if positive else None,
    )
    return minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7, options={"maxiter": 60}
    ).x


def cross_fit_cox(X: Floats, outcomes: Floats, weights: Floats, folds: FoldList) -> CrossFit[Linear]:
    """On standardised columns. Each fold's penalty is the one that does best in the other folds."""
    paths, losses = (
        np.zeros((len(folds), len(_PENALTIES), X.shape[1])),
        np.zeros((len(folds), len(_PENALTIES))),
    )
    for path, loss, (train, test) in zip(paths, losses, folds, strict=True):
        for k, penalty in enumerate(_PENALTIES):
            path[k] = fit_cox(X[train], outcomes[train], weights[train], penalty, path[k - 1])
            loss[k] = cox_loss(X[test] @ path[k], outcomes[test], weights[test])[0]
    chosen = (losses.sum(axis=0) - losses).argmin(axis=1)
    held_out = [X[test] @ path[k, :, None] for path, k, (_, test) in zip(paths, chosen, folds, strict=True)]
    beta = fit_cox(X, outcomes, weights, _PENALTIES[best := losses.sum(axis=0).argmin()], paths[0, best])
    return CrossFit(Linear(beta[:, None], np.zeros(1)), pool_held_out(len(X), folds, held_out))


def concordant_pairs(risks: Floats, outcomes: Floats, weights: Floats) -> Floats:
    """For each item, the weight of its pairs that are in the right order, and of all that can be compared.

    The sum of the first over that of the second is Harrell's C-index.
    """
    (times, events), pairs = outcomes.T, np.zeros((2, len(risks)))
    for rows in in_blocks(np.flatnonzero(events), 1 + 2**21 // len(risks)):
        later = (times > times[rows, None]) | ((times == times[rows, None]) & (events == 0))
        comparable = later * weights * weights[rows, None]
        for total, each in zip(
            pairs, (comparable * (1 + np.sign(risks[rows, None] - risks)) / 2, comparable), strict=True
        ):
            total += each.sum(axis=0)
            total[rows] += each.sum(axis=1)
    return pairs


def brier_times(outcomes: Floats) -> Floats:
    """Evenly spaced from the tenth to the ninetieth percentile of the events' times."""
    first, last = np.quantile(outcomes[outcomes[:, 1] == 1, 0], [0.1, 0.9])
    return np.linspace(first, last, 30)


def brier_scores(survival: Floats, times: Floats, outcomes: Floats, reference: Floats) -> Floats:
    """Each item's mean over the `times`, weighted for the censoring among the `reference` outcomes (Graf)."""
    censoring, ones = np.c_[reference[:, 0], 1 - reference[:, 1]], np.ones(len(reference))
    of_events = outcomes[:, 1] / kaplan_meier(censoring, ones, outcomes[:, 0], "left").clip(min=0.01)
    alive = outcomes[:, :1] > times
    weights = np.where(alive, 1 / kaplan_meier(censoring, ones, times).clip(min=0.01), of_events[:, None])
    return (weights * (alive - survival) ** 2).mean(axis=1)
