"""Replicates that were asked for only on disagreement, which would bias a statistic."""

from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.multiobs.properties.label_sets import LabelSets


def first_round(sets: LabelSets, classes: bool, rng: np.random.Generator) -> LabelSets:
    """The labels that every set was due, if more were asked for where those disagreed; otherwise `sets`.

    Extra labels of that kind bias any statistic of whole sets, while the first round is a fair sample.
    """
    several = sets.sizes[sets.sizes > 1]
    if not len(several) or several.min() == several.max():
        return sets
    due = int(several.min())
    larger = sets.sizes > due
    if _extended_only_on_disagreement(sets, due, larger):
        return _disagreeing_round(sets, due, larger, rng)
    if sets.counts.max() == 1 and _first_labels_differ_more(sets.select(larger), classes, rng):
        return sets.take(sets.ranks < due)
    return sets


def _extended_only_on_disagreement(sets: LabelSets, due: int, larger: Bools) -> bool:
    """Whether no larger set is unanimous, though by the smallest sets' rate several would be."""
    unanimous = sets.total(sets.deviations() != 0) == 0
    rate = unanimous[sets.sizes == due].mean()
    expected = (rate ** ((sets.sizes[larger] - 1) / (due - 1))).sum()
    return bool(expected >= 5 and not unanimous[larger].any())


def _disagreeing_round(sets: LabelSets, due: int, larger: Bools, rng: np.random.Generator) -> LabelSets:
    """The first round need not be known: it is a random part of the set, given that it was not unanimous."""
    pending, chosen = np.flatnonzero(larger), []
    if sets.counts.max() == 1:
        opening = sets.take(sets.ranks < due)
        if (opening.total(opening.deviations() != 0) > 0)[larger].all():
            return opening
    for attempt in range(1000, -1, -1):
        drawn = sets.draw(pending, due, rng)
        accepted = np.ptp(sets.labels[drawn, 0], axis=1) > 0 if attempt else np.ones(len(pending), bool)
        chosen.append(drawn[accepted].ravel())
        if not len(pending := pending[~accepted]):
            break
    counts = np.bincount(np.concatenate(chosen), minlength=len(sets.counts))
    counts = np.where(larger[sets.owners], counts, sets.counts)
    return replace(sets, counts=counts).take(counts > 0)


def _first_labels_differ_more(sets: LabelSets, classes: bool, rng: np.random.Generator) -> bool:
    """Whether the first two labels differ more than two at random. Sorted sets cannot tell."""
    steps = np.diff(sets.labels[:, 0], prepend=0) * (sets.ranks > 0)
    if ((sets.total(steps > 0) == 0) | (sets.total(steps < 0) == 0)).mean() > 0.95:
        return False

    def distance(pairs: Ints) -> Floats:
        difference = np.abs(np.diff(sets.labels[pairs, 0], axis=1)[:, 0])
        return np.sign(difference) if classes else difference

    usual = np.mean([distance(sets.draw(np.arange(sets.n_sets), 2, rng)) for _ in range(8)], axis=0)
    excess = distance(sets.starts[:, None] + np.arange(2)) - usual
    return bool(excess.sum() > 3.5 * np.sqrt((excess**2).sum()))
