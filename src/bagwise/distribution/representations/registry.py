"""The representations that every model of bags draws beside the statistics, unless it sets one aside."""

from collections.abc import Collection

import numpy as np

from bagwise.data.bags import Bags
from bagwise.distribution.representations.base import Labelled, Planner, Study
from bagwise.distribution.representations.codebook import codebook
from bagwise.distribution.representations.embeddings import embedding, screened_embedding
from bagwise.distribution.representations.encoder import BagEncoder
from bagwise.distribution.representations.points import dense_sets, fair_sample
from bagwise.distribution.representations.statistics import BagStatistics

REPRESENTATIONS: dict[str, Planner] = {
    "embedding": embedding,
    "screened columns": screened_embedding,
    "codebook": codebook,
}


def plan_encoder(
    statistics: BagStatistics,
    sample: Bags,
    owner: str,
    *,
    effort: float = 1.0,
    labelled: Labelled | None = None,
    without: Collection[str] = (),
) -> BagEncoder:
    """An encoder that is yet to be standardised, from a `sample` of each training bag."""
    sets = dense_sets(statistics.encoder, fair_sample(sample, statistics.seed, 50_000), owner)
    # With very many bags the representations narrow, so that a row for each still fits in memory.
    study = Study(sets, int(np.clip(2**26 // len(sample), 64, 512) * effort), statistics.seed, labelled)
    planned = {name: plan(study) for name, plan in REPRESENTATIONS.items() if name not in without}
    return BagEncoder(statistics, {name: each for name, each in planned.items() if each is not None})
