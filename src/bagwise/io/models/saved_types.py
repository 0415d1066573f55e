"""The only types that a model file can name.

A name here, and the names of its fields, belong to the file format. A class may move to another module or
be renamed (write `SavedName=Class`); changing its fields needs a new format and a conversion of old files.
"""

from importlib import import_module

_MODULES = {
    "bagwise.data.encoder": "Encoder",
    "bagwise.data.equality": "Sketch",
    "bagwise.data.scaling": "Scaling",
    "bagwise.data.table": "Column Table",
    "bagwise.distribution.bag_kernel": "ExactProducts OuterKernel OuterRidge",
    "bagwise.distribution.classifier": "BagClassifier",
    "bagwise.distribution.embedding": "MeanEmbedding",
    "bagwise.distribution.regressor": "BagRegressor",
    "bagwise.distribution.ridge": "DistributionRidge",
    "bagwise.distribution.errors": "BagErrors Reach",
    "bagwise.distribution.features": "BagFeatures",
    "bagwise.distribution.members": "BagMember=Member",
    "bagwise.distribution.stack": "Stack",
    "bagwise.distribution.views": "Views",
    "bagwise.learners.lumpy": "Hurdle MedianVote",
    "bagwise.learners.probabilities": "ProbabilityMap",
    "bagwise.kernels.features": "FourierMap NystroemMap",
    "bagwise.kernels.formulas": (
        "DotProduct Exponential Gaussian GeneralizedT Matern32 Matern52 Polynomial RationalQuadratic"
    ),
    "bagwise.kernels.gram": "SetKernel",
    "bagwise.kernels.runs": "PointSets",
    "bagwise.learners.conformal": "Calibration",
    "bagwise.learners.error_scale": "ErrorModel ScaleModel",
    "bagwise.learners.mean": "MeanModel",
    "bagwise.multiobs.forecast": "Forecaster",
    "bagwise.multiobs.mean_variance": "MeanVarianceRegressor",
    "bagwise.multiobs.small_bags": "SmallBags",
    "bagwise.multiobs.visited": "Revisits Visited",
    "bagwise.learners.predictors": "KernelExpansion Linear TreeEnsemble",
    "bagwise.learners.spline_terms": "Spline SplineTerm=Term",
    "bagwise.multiobs.derived": (
        "CoefficientOfVariation Correlation Dispersion Diversity ExpectedMaximum ExpectedMinimum "
        "GiniMeanDifference MeanPlusStd Norm SharpeRatio StandardizedMoment Std"
    ),
    "bagwise.multiobs.summary": "CenterSummary=Summary",
    "bagwise.multiobs.diagnostics": "Diagnostics",
    "bagwise.multiobs.fitting": "PropertyModel",
    "bagwise.multiobs.inputs": "RowEncoder",
    "bagwise.multiobs.regressor": "PropertyRegressor",
    "bagwise.multiobs.models": "BumpyLinear Member Mixture Projected",
    "bagwise.multiobs.samplers": "Matching Naive Nearby Neighbors Sliding",
    "bagwise.multiobs.statistics": "Agreement CentralMoment Covariance Excess Expectation Mean Variance",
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
