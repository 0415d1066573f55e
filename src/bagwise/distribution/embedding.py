"""Each bag as one row: the mean of a kernel's feature map over its points."""

from numbers import Integral
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.data.progress import report
from bagwise.data.source import as_source, check_bag_order
from bagwise.data.splits import make_seed
from bagwise.distribution.base import BagEstimator, all_or_nothing, check_choice, is_auto
from bagwise.distribution.representations.points import (
    dense_sets,
    fair_sample,
    fit_bag_encoder,
    summarise_dense,
)
from bagwise.kernels.features import FeatureMap, feature_map, typical_bandwidth
from bagwise.kernels.formulas import Kernel, as_kernel, check_positive


class MeanEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BagEstimator):
    """Turn each bag into a row, such that inner products of rows approximate the set kernel.

    Parameters
    ----------
    kernel : str or kernel object
        Any that `set_kernel` takes.
    bandwidth : float or "auto"
        In standardised units if `scale` is set. "auto" is the median distance between points.
    n_components : int
        The width of the output. The error of Fourier features falls as its inverse square root.
    method : {"auto", "fourier", "nystroem"}
        "auto" takes random Fourier features for a radial kernel and Nyström features otherwise.
    scale : bool
        Standardise numeric columns, after taming very long tails.
    random_state : int, generator or None
    n_jobs : int, optional
        Threads; by default, as many as BLAS may use.
    device : {"cpu", "cuda", "cuda:1", ...}
        Where the work on points runs. A GPU needs the extra `gpu`.
    verbose : bool

    Attributes
    ----------
    bandwidth_ : float
    method_ : str

    Examples
    --------
    >>> import numpy as np
    >>> bags = np.random.default_rng(0).normal(size=(5, 30, 2))
    >>> MeanEmbedding(n_components=64).fit_transform(bags).shape
    (5, 64)
    """

    map_: FeatureMap

    def __init__(
        self,
        kernel: str | Kernel = "gaussian",
        bandwidth: float | str = "auto",
        n_components: int = 1024,
        method: str = "auto",
        scale: bool = True,
        *,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.n_components = n_components
        self.method = method
        self.scale = scale
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn scales and draw the features from the bags `X`.

        `y` and `groups` are for a pipeline's later steps: only their order is checked.
        """
        check_bag_order(X, y=y, groups=groups)
        kernel, seed = as_kernel(self.kernel), make_seed(self.random_state)
        check_choice(self.method, "method", "auto", "fourier", "nystroem")
        if not isinstance(self.n_components, Integral) or self.n_components < 1:
            raise ValueError(f"n_components must be a whole number of 1 or more, not {self.n_components!r}.")
        sample = fair_sample(as_source(X), seed)
        encoder = fit_bag_encoder(sample, self.scale)
        points = dense_sets(encoder, sample, self._name).draw(max(500, 4 * int(self.n_components)), seed)
        auto = is_auto(self.bandwidth)
        bandwidth = typical_bandwidth(kernel, points) if auto else check_positive(self.bandwidth, "bandwidth")
        method = ("fourier" if kernel.radial else "nystroem") if self.method == "auto" else self.method
        self.map_ = feature_map(kernel, bandwidth, points, int(self.n_components), seed, method == "fourier")
        self.encoder_, self.bandwidth_, self.method_ = encoder, bandwidth, method
        report(self.verbose, f"Drew {self.n_components} {method} features of bandwidth {bandwidth:.3g}")
        return self

    def transform(self, X: Any) -> Floats:
        """An array of shape (n_bags, n_components)."""
        check_is_fitted(self)
        features, n_jobs = self.map_, self.n_jobs
        return summarise_dense(
            as_source(X),
            self.encoder_,
            lambda sets: features.embed(sets, n_jobs),
            self._name,
            True,
            n_jobs,
            self._device,
        )

    @property
    def _n_features_out(self) -> int:
        return self.map_.n_components

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
