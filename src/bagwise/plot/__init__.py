"""Figures in the style of scikit-learn's displays: each takes `ax=` and keeps its artists as attributes."""

from bagwise.plot.bands import BandDisplay
from bagwise.plot.calibration import CalibrationDisplay
from bagwise.plot.explanations import ExplanationDisplay
from bagwise.plot.heat_map import HeatMapDisplay
from bagwise.plot.meta_samples import MetaSampleDisplay
from bagwise.plot.pit import PitDisplay
from bagwise.plot.populations import PopulationDisplay
from bagwise.plot.predictions import PredictionDisplay
from bagwise.plot.size_curve import BagSizeDisplay

__all__ = [
    "BagSizeDisplay",
    "BandDisplay",
    "CalibrationDisplay",
    "ExplanationDisplay",
    "HeatMapDisplay",
    "MetaSampleDisplay",
    "PitDisplay",
    "PopulationDisplay",
    "PredictionDisplay",
]
