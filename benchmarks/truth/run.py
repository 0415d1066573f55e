"""Running one subject on one trait, and judging the means of its figures."""

import warnings
import zlib
from collections import defaultdict

import numpy as np

from bagwise import DataRepairWarning, UnfamiliarDataWarning
from benchmarks.truth.checks import SUBJECTS, Figure
from benchmarks.truth.traits import OF_BAGS_ALONE, SIZES
from benchmarks.truth.views import as_bags

# A mean fails if it lies this many standard errors outside its range.
_TOLERANCE = 2.5


def cells():
    """Every subject, trait and size that go together."""
    for trait, sizes in SIZES.items():
        for subject, (view, _, _, most) in SUBJECTS.items():
            if view is as_bags or trait not in OF_BAGS_ALONE:
                yield from ((subject, trait, n) for n in sizes if n <= most)


def measure(subject, trait, n, seeds):
    """Each figure's mean over the seeds, with its standard error as its noise."""
    view, check, make, _ = SUBJECTS[subject]
    found = defaultdict(list)
    for seed in seeds:
        rng = np.random.default_rng([seed, n, zlib.crc32(trait.__name__.encode())])
        study = trait(rng, n)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnfamiliarDataWarning)
            warnings.simplefilter("ignore", DataRepairWarning)
            warnings.filterwarnings("ignore", ".*intervals may cover less")
            for figure in check(make, study, *view(study, rng, trait)):
                found[figure.name].append(figure[1:])
    means = {name: np.mean(rows, axis=0) / [1, 1, 1, len(rows) ** 0.5] for name, rows in found.items()}
    return [Figure(name, *values.tolist()) for name, values in means.items()]


def fails(figure):
    slack = _TOLERANCE * figure.noise
    return not figure.low - slack <= figure.value <= figure.high + slack
