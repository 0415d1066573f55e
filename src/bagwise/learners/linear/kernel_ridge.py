"""Ridge regression in a radial kernel on the rows: for bags' embeddings, the paper's outer kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bagwise.data.arrays import Floats
from bagwise.data.segments import in_blocks, spread_positions
from bagwise.kernels.features import inverse_root, typical_bandwidth
from bagwise.kernels.formulas import Exponential, Kernel
from bagwise.learners.crossfit import CrossFit, HoldOut
from bagwise.learners.linear.ridge import RidgeFit, fit_ridge
from bagwise.learners.task import Fit, Task, fit_on
from bagwise.predictors.algebra import Linear
from bagwise.predictors.kernels import RadialBasis, RadialExpansion

_BLOCK = 2048


def fit_kernel_ridge(
    features: Floats,
    kernel: Kernel,
    bandwidth: float,
    ridge: Callable[..., RidgeFit],
    most_exact: int,
    n_landmarks: int,
    seed: int,
) -> tuple[RadialBasis, RidgeFit]:
    """`ridge(design, is_gram=)` on every row's kernel or, past `most_exact` rows, by Nyström's method."""
    exact = len(features) <= most_exact
    landmarks = features if exact else features[spread_positions(len(features), n_landmarks, seed)]
    basis = RadialBasis.on_features(kernel, landmarks).with_bandwidth(bandwidth)
    if exact:
        return basis, ridge(basis.rows(features), is_gram=True)
    whitening = inverse_root(basis.rows(landmarks))
    design = np.empty((len(features), whitening.shape[1]), np.float32)
    for rows in in_blocks(np.arange(len(features)), _BLOCK):
        design[rows] = basis.rows(features[rows]) @ whitening
    fit = ridge(design, is_gram=False)
    return basis, replace(
        fit, predictor=Linear(whitening @ fit.predictor.coefficients, fit.predictor.intercept)
    )


@dataclass(frozen=True)
class KernelRidge:
    """On a `view`. So wide an exponential kernel is nearly the distance, and needs no bandwidth search."""

    view: str = "dense"

    def __call__(self, task: Task) -> Fit:
        X, kernel, n_landmarks = task.features[self.view], Exponential(), int(400 * task.effort)
        bandwidth, hold_out = (
            2 * typical_bandwidth(kernel, X[:: -(-len(X) // 200)]),
            HoldOut.of(task.validation),
        )
        ridge = partial(fit_ridge, y=task.y, weights=task.weights, hold_out=hold_out)
        basis, fit = fit_kernel_ridge(X, kernel, bandwidth, ridge, 2 * n_landmarks, n_landmarks, task.seed)
        expansion = CrossFit(RadialExpansion(basis, fit.predictor), fit.held_out)
        return fit_on(task.features.views[self.view], expansion, hold_out=hold_out)
