"""The properties that `PropertyRegressor` can learn, as objects."""

from bagwise.multiobs.properties.derived import (
    CoefficientOfVariation,
    Correlation,
    Dispersion,
    Diversity,
    ExpectedMaximum,
    ExpectedMinimum,
    GiniMeanDifference,
    MeanPlusStd,
    Norm,
    SharpeRatio,
    StandardizedMoment,
    Std,
)
from bagwise.multiobs.properties.losses import Loss
from bagwise.multiobs.properties.statistics import (
    Agreement,
    CentralMoment,
    Covariance,
    Expectation,
    Mean,
    Property,
    Statistic,
    Variance,
)

__all__ = [
    "Agreement",
    "CentralMoment",
    "CoefficientOfVariation",
    "Correlation",
    "Covariance",
    "Dispersion",
    "Diversity",
    "Expectation",
    "ExpectedMaximum",
    "ExpectedMinimum",
    "GiniMeanDifference",
    "Loss",
    "Mean",
    "MeanPlusStd",
    "Norm",
    "Property",
    "SharpeRatio",
    "StandardizedMoment",
    "Statistic",
    "Std",
    "Variance",
]
