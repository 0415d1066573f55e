"""A study's items as rows, or as bags of points scattered around their features."""

import numpy as np

from bagwise import Bags
from benchmarks.truth.traits import OF_BAGS_ALONE

_SCATTERED = ("a", "b")


def _exported(X, rounded):
    numbers = X.select_dtypes("number").columns
    return X if rounded is None else X.assign(**{j: X[j].where(~rounded, X[j].round(4)) for j in numbers})


def as_rows(study, rng, trait):
    return _exported(study.train.X, study.rounded), study.new.X


def as_bags(study, rng, trait):
    """Items of one kind get the same points, in another order."""
    spread = 0.4 if trait in OF_BAGS_ALONE else 0.1

    def bags(items, choices, rounded):
        sizes = np.resize(choices, len(items.y))
        owners = np.arange(len(sizes)).repeat(sizes)
        draws = [
            np.random.default_rng(kind).normal(size=(n, 3)) for kind, n in zip(items.kind, sizes, strict=True)
        ]
        draws = np.vstack([rng.permutation(draw) for draw in draws])
        points = items.X.iloc[owners].reset_index(drop=True)
        points[list(_SCATTERED)] += spread * draws[:, :2]
        points = _exported(points, None if rounded is None else rounded[owners])
        if study.survey_weights:
            return Bags.from_rows(points, owners, np.exp(0.7 * draws[:, 2]), sampled=True)
        return Bags.from_rows(points, owners)

    return bags(study.train, study.bag_sizes[0], study.rounded), bags(study.new, study.bag_sizes[1], None)
