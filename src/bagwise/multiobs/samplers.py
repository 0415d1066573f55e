"""The samplers that `PropertyRegressor` and `meta_samples` take, as objects."""

from bagwise.multiobs.sampling.samplers import (
    Matching,
    MetaSamples,
    Naive,
    Nearby,
    Neighbors,
    Sampler,
    Sliding,
    meta_samples,
)

__all__ = ["Matching", "MetaSamples", "Naive", "Nearby", "Neighbors", "Sampler", "Sliding", "meta_samples"]
