"""The only types that a model file can name.

A name here, and the names of its fields, belong to the file format. A class may move to another module or
be renamed (write `SavedName=Class`); changing its fields needs a new format and a conversion of old files.
"""

from importlib import import_module

_MODULES = {
    # Predictors.
    "bagwise.predictors.algebra": "Apply Chain Clip Join Linear Power Product Select Sum Whitening",
    "bagwise.predictors.kernels": "Drift KernelExpansion RadialBasis RadialExpansion",
    "bagwise.predictors.splines": "Spline SplineTerm=Term",
    "bagwise.predictors.trees": "MedianVote TreeEnsemble",
    "bagwise.uncertainty.disagreement": "Disagreement",
    # From tables and bags to the rows that predictors read.
    "bagwise.data.encoder": "Encoder",
    "bagwise.data.equality": "Sketch",
    "bagwise.data.scaling": "Scaling",
    "bagwise.data.table": "Column Table",
    "bagwise.distribution.representations.base": "PointMeans Zeros Representation",
    "bagwise.distribution.representations.codebook": "Codebook",
    "bagwise.distribution.representations.encoder": "BagEncoder",
    "bagwise.distribution.representations.statistics": "BagStatistics",
    "bagwise.distribution.stages.events": "Events",
    "bagwise.distribution.stages.nested": "Nested",
    "bagwise.distribution.stages.text": "Text",
    "bagwise.distribution.ridge_solvers": "ExactProducts",
    "bagwise.kernels.features": "FourierMap NystroemMap",
    "bagwise.kernels.gram": "SetKernel",
    "bagwise.kernels.runs": "PointSets",
    "bagwise.multiobs.design.inputs": "RowEncoder",
    # Calibrations, and which predictor has which part.
    "bagwise.distribution.errors": "BagErrors Reach",
    "bagwise.distribution.familiarity": "Familiarity Usual",
    "bagwise.distribution.stack": "Stack",
    "bagwise.distribution.totals": "Totals",
    "bagwise.multiobs.forecast.model": "Forecaster",
    "bagwise.multiobs.forecast.small_bags": "SmallBags",
    "bagwise.multiobs.forecast.visited": "Revisits Visited",
    "bagwise.multiobs.inference.intervals": "Correction",
    "bagwise.uncertainty.amounts": "Amounts",
    "bagwise.uncertainty.shape": "Conditional Shape",
    "bagwise.uncertainty.support": "Support",
    "bagwise.uncertainty.target": "Target",
    "bagwise.uncertainty.calibration": "Calibration",
    "bagwise.uncertainty.errors": "ErrorModel",
    "bagwise.uncertainty.probabilities": "ProbabilityMap",
    # Public names: estimators, their parameters and their diagnostics.
    "bagwise.distribution.classifier": "BagClassifier",
    "bagwise.distribution.embedding": "MeanEmbedding",
    "bagwise.distribution.regressor": "BagRegressor",
    "bagwise.distribution.ridge": "DistributionRidge",
    "bagwise.distribution.survival": "BagSurvival",
    "bagwise.kernels.formulas": (
        "DotProduct Exponential Gaussian GeneralizedT Matern32 Matern52 Polynomial RationalQuadratic"
    ),
    "bagwise.multiobs.mean_variance": "MeanVarianceRegressor",
    "bagwise.multiobs.properties.derived": (
        "CoefficientOfVariation Correlation Dispersion Diversity ExpectedMaximum ExpectedMinimum "
        "GiniMeanDifference MeanPlusStd Norm SharpeRatio StandardizedMoment Std"
    ),
    "bagwise.multiobs.properties.statistics": (
        "Agreement CentralMoment Covariance Excess Expectation Mean Variance"
    ),
    "bagwise.multiobs.regressor": "PropertyRegressor",
    "bagwise.multiobs.sampling.samplers": "Matching Naive Nearby Neighbors Sliding",
    "bagwise.multiobs.targets.diagnostics": "Diagnostics",
    "sklearn.model_selection": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut "
        "PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
        "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
    ),
}
HOMES = {
    entry.split("=")[0]: (module, entry.split("=")[-1])
    for module, entries in _MODULES.items()
    for entry in entries.split()
}


class UnknownTypeError(ValueError):
    """A file names a type that this release does not have."""


def find_type(name: str) -> type:
    """The type that a file means by `name`. Its module is imported only now."""
    if name not in HOMES:
        raise UnknownTypeError(name)
    module, attribute = HOMES[name]
    return getattr(import_module(module), attribute)


def saved_name(cls: type) -> str | None:
    """The name under which a type is saved; None for any other type, even a namesake or a subclass."""
    for name, (module, attribute) in HOMES.items():
        if attribute == cls.__name__ and cls.__module__.startswith(module) and find_type(name) is cls:
            return name
    return None
