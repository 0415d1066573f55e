"""Regression where one side is a distribution seen only through samples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bagwise.runtime import forks as _forks  # It must be there before a fork, to see it.

if TYPE_CHECKING:
    from bagwise import plot, properties
    from bagwise.data.bags import Bags
    from bagwise.data.encoder import UnfamiliarDataWarning
    from bagwise.data.labeled import labeled_bags
    from bagwise.data.repairs import DataRepairWarning
    from bagwise.data.source import BagSource
    from bagwise.distribution.classifier import BagClassifier
    from bagwise.distribution.embedding import MeanEmbedding
    from bagwise.distribution.populations.result import Populations
    from bagwise.distribution.regressor import BagRegressor
    from bagwise.distribution.ridge import DistributionRidge
    from bagwise.distribution.size_curve import bag_size_curve
    from bagwise.distribution.survival import BagSurvival
    from bagwise.evaluation.api import evaluate
    from bagwise.evaluation.result import Evaluation
    from bagwise.io.models.file import load, save
    from bagwise.io.scan import ScannedBags, ScannedRows, scan_bags, scan_labeled_bags, scan_rows
    from bagwise.io.tables.api import read_bags, read_rows, read_study
    from bagwise.io.tables.studies.study import Study
    from bagwise.kernels.gram import set_kernel
    from bagwise.multiobs.mean_variance import MeanVarianceRegressor
    from bagwise.multiobs.properties.observations import Counts, Repeats
    from bagwise.multiobs.regressor import PropertyRegressor
    from bagwise.multiobs.sampling.samplers import meta_samples
    from bagwise.multiobs.scorers import crps_scorer, nll_scorer
    from bagwise.uncertainty.distribution import PredictiveDistribution

# Names load on first use, so that the command line's help need not wait for NumPy and scikit-learn.
_HOMES = {
    "BagClassifier": "distribution.classifier",
    "BagRegressor": "distribution.regressor",
    "BagSource": "data.source",
    "BagSurvival": "distribution.survival",
    "Bags": "data.bags",
    "Counts": "multiobs.properties.observations",
    "DataRepairWarning": "data.repairs",
    "DistributionRidge": "distribution.ridge",
    "Evaluation": "evaluation.result",
    "MeanEmbedding": "distribution.embedding",
    "MeanVarianceRegressor": "multiobs.mean_variance",
    "Populations": "distribution.populations.result",
    "PredictiveDistribution": "uncertainty.distribution",
    "PropertyRegressor": "multiobs.regressor",
    "Repeats": "multiobs.properties.observations",
    "ScannedBags": "io.scan",
    "ScannedRows": "io.scan",
    "Study": "io.tables.studies.study",
    "UnfamiliarDataWarning": "data.encoder",
    "bag_size_curve": "distribution.size_curve",
    "crps_scorer": "multiobs.scorers",
    "evaluate": "evaluation.api",
    "labeled_bags": "data.labeled",
    "load": "io.models.file",
    "meta_samples": "multiobs.sampling.samplers",
    "nll_scorer": "multiobs.scorers",
    "read_bags": "io.tables.api",
    "read_rows": "io.tables.api",
    "read_study": "io.tables.api",
    "save": "io.models.file",
    "scan_bags": "io.scan",
    "scan_labeled_bags": "io.scan",
    "scan_rows": "io.scan",
    "set_kernel": "kernels.gram",
}
_MODULES = ("kernels", "plot", "properties")

__version__ = "0.3.0"
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"bagwise.{name}")
    if name in _HOMES:
        return getattr(import_module(f"bagwise.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bagwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
