"""How to turn each mechanism off, and the cases on which that can show.

A case is a pattern of the names in `cases.py`, or for a guard, a file of tests, or a subject and a trait of
the truth benchmark.
"""

from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np


def off(target, value=None):
    """The function at `target` always gives this value."""
    return replaced(target, lambda *_, **__: value)


def replaced(target, new):
    return lambda: patch(f"bagwise.{target}", new)


def without(module, *names):
    """The ensembles of this module never fit the members with these names."""

    def fit_members(task, *stages, **options):
        fewer = ({name: each for name, each in stage.items() if name not in names} for stage in stages)
        return resolve_name("bagwise.learners.ensemble:fit_members")(task, *fewer, **options)

    return replaced(f"{module}.fit_members", fit_members)


def unrepresented(name):
    return lambda: patch.dict(
        "bagwise.distribution.representations.registry.REPRESENTATIONS", {name: lambda _: None}
    )


_STACK, _CENTERS, _LOCALITY = (
    "distribution.stack",
    "multiobs.targets.centers",
    "multiobs.targets.locality.Locality",
)
_FORECAST = "multiobs.forecast.fitting"
_SOME_BAGS = "steels|phonons|chem97|musk1|elephant|tiger|cyto_hvtn|newsgroups|corel"
_SOME_TABLES = "likelihood/(concrete|yacht|dbbmi|rent99|ato)"
_SMOOTH, _STEPS = "variances/(smooth|ridge)", "variances/flat.*(step|boxes|terraces)"
_ROWS, _NOISE = "MeanVarianceRegressor", "PropertyRegressor"

SWITCHES = {
    "Bags: Gaussian process": (without(_STACK, "kernel"), _SOME_BAGS),
    "Bags: forest and its median": (without(_STACK, "forest"), _SOME_BAGS),
    "Bags: the forest's median": (without(_STACK, "forest's median"), "expt_gap|steels|phonons"),
    "Bags: boosting": (without(_STACK, "boosting"), "expt_gap|glass|chem97"),
    "Bags: lasso": (without(_STACK, "lasso"), "cytometry|cyto_hvtn"),
    "Bags: outer kernels": (
        without(_STACK, "outer kernel on statistics", "outer kernel on embedding"),
        _SOME_BAGS,
    ),
    "Bags: codebook": (unrepresented("codebook"), _SOME_BAGS),
    "Bags: screened columns": (unrepresented("screened columns"), "among"),
    "Bags: size brackets": (off("distribution.blended.bracket_sizes", np.ones(1)), "smaller bags"),
    "Means: splines": (without(_FORECAST, "splines"), _SOME_TABLES),
    "Means: blending by precision": (off(f"{_FORECAST}._precisions", 1.0), _SOME_TABLES),
    "Means: member disagreement": (
        replaced("uncertainty.disagreement._logs", lambda s, *_: np.zeros((len(s), 2))),
        _SOME_TABLES,
    ),
    "Centre: oblique process": (without(_CENTERS, "oblique kernel"), _SMOOTH),
    "Centre: test for curvature": (off(f"{_CENTERS}._curved", False), _SMOOTH),
    "Centre: boosting": (without(_CENTERS, "boosting"), _STEPS),
    "Centre: without surfaces": (off(f"{_CENTERS}.Centers.additive"), "rough 2 \\+"),
    "Centre: as a feature": (off(f"{_CENTERS}.Centers.summary"), "agreement/|Stein"),
    "Neighbours: away from jumps": (
        replaced(f"{_LOCALITY}._away_from_jumps", lambda s, *_: s.sizes > 0),
        "sawtooth|terraces",
    ),
    "Neighbours: within reach": (off(f"{_LOCALITY}._within_reach", True), "normal columns"),
    "Neighbours: sparing the centre": (
        off(f"{_LOCALITY}._neighbors_suffice", False),
        "variances/rough, 1|egg box",
    ),
    "Properties: steps": (
        without("multiobs.components", "steps"),
        _STEPS,
    ),
    "Properties: process": (without("multiobs.components", "kernel"), "Stein"),
    "Properties: log odds": (
        replaced("multiobs.design.inputs.Rows.with_log_odds", lambda rows: rows),
        "cifar|probabilities",
    ),
    "Properties: ceiling": (off("multiobs.components._ceiling", np.inf), "long tails|tied/(diam|rent|mc|db)"),
    "Properties: roots": (without("multiobs.components", "roots"), "heavy noise|tied/(diam|fli|calif)"),
    "Splines: finer knots": (off("learners.splines.basis.Basis.refine_curves", False), "fast variance"),
    "Splines: pooled lines": (
        off("learners.splines.fitting.PenalisedFit.pool_lines", False),
        "many small",
    ),
    "Splines: pruning": (
        off("learners.splines.fitting.PenalisedFit.prune", False),
        "variances/flat.*flat|forms/(var|gini)",
    ),
    "Guard: copies": (
        replaced("data.copies._accidental", lambda labels, *_: np.zeros(len(labels), bool)),
        (_NOISE, "resampled"),
    ),
    "Guard: outliers": (
        replaced("data.outliers._outlying", lambda labels, *_: np.zeros(len(labels), bool)),
        (_NOISE, "outlier"),
    ),
    "Guard: visited points": (off(f"{_FORECAST}.fit_revisits"), (_ROWS, "few_settings")),
    "Guard: strata of the scale": (
        off("uncertainty.errors.find_edges", np.zeros(0)),
        "tests/multiobs/test_awkward_tables.py",
    ),
    "Guard: random effects": (off("learners.splines.fitting._levels"), (_ROWS, "large_category")),
    "Guard: sparse categories": (replaced(f"{_FORECAST}._SPARSE", np.inf), (_ROWS, "sparse_category")),
    "Guard: idle calendar": (
        off("learners.trend.earns_place", True),
        "tests/multiobs/test_awkward_tables.py",
    ),
    "Guard: lack of fit": (off("multiobs.targets.automatic.relative_bias", 0.0), (_NOISE, "replicates")),
    "Guard: pure error": (
        replaced("multiobs.fitting.with_pure_error", lambda targets, *_: targets),
        "tests/multiobs/test_designs.py",
    ),
    "Guard: smaller bags for rows": (
        off("multiobs.mean_variance.fit_small_bags"),
        (f"{_ROWS} on bags", "smaller_bags"),
    ),
    "Guard: cautious ridge": (off("learners.linear.ridge._caution", 1.0), "tests/distribution/test_noise.py"),
}
