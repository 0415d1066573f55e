"""A column of the labels file, such as the site, that is no feature and yet predicts the label."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc
from scipy.stats import rankdata

from bagwise.data.arrays import Floats, Ints
from bagwise.io.tables.studies.study import Study
from bagwise.learners.survival import normal_scores

_MOST_LEVELS, _LEVEL, _LEAST_SHARE = 50, 0.01, 0.1


@dataclass(frozen=True)
class Confound:
    """A `column` explains this `share` of the labels' variance. It may have `levels` to validate across."""

    column: str
    share: float
    levels: Ints | None

    def __str__(self) -> str:
        return (
            f"{self.column!r} in the labels file explains {self.share:.0%} of the label by itself. If it "
            "leaves a trace in the points, as a site or a batch does, the model may have learned that."
        )


def _as_numbers(study: Study) -> Floats:
    if study.origin.label.classes:
        return 1.0 * (study.y[:, None] == np.unique(study.y))
    if study.origin.label.censored:
        return normal_scores(study.y, np.ones(len(study)))[:, None]
    return rankdata(study.y.reshape(len(study), -1), axis=0)


def find_confound(study: Study) -> Confound | None:
    """The clearest by an analysis of variance, with those that have levels first."""
    if study.bystanders is None or not isinstance(study.y, np.ndarray):
        return None
    y, n, found = _as_numbers(study), len(study), []
    y = y - y.mean(axis=0)
    for column, values in zip(study.bystanders.columns, study.bystanders.values.T, strict=True):
        codes = np.unique(values, return_inverse=True)[1]
        has_levels = codes.max() < min(_MOST_LEVELS, n // 4) and (
            column.kind == "category" or codes.max() < 12
        )
        if not has_levels and column.kind == "category":
            continue
        bins = (
            codes if has_levels else np.unique(rankdata(codes, "min") * 4 // (n + 1), return_inverse=True)[1]
        )
        if k := int(bins.max()):
            between = (
                sum((np.bincount(bins, each) ** 2 / np.bincount(bins)).sum() for each in y.T) / (y**2).sum()
            )
            p = fdtrc(k, n - k - 1, between / k / (max(1 - between, 1e-12) / (n - k - 1)))
            share = float(1 - (1 - between) * (n - 1) / (n - k - 1))
            if p < _LEVEL / len(study.bystanders.columns) and share > _LEAST_SHARE:
                found.append((not has_levels, p, Confound(column.name, share, codes if has_levels else None)))
    return min(found, key=lambda each: each[:2])[2] if found else None
