"""The stages of a model, one after another."""

from dataclasses import replace

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import Encoder, fit_encoder
from bagwise.data.source import BagSource
from bagwise.data.table import WITHIN
from bagwise.distribution.representations.points import fair_sample
from bagwise.distribution.stages.base import Stage
from bagwise.distribution.stages.events import plan_events
from bagwise.distribution.stages.nested import plan_nested
from bagwise.distribution.stages.text import Text, plan_text


def fit_stages(source: BagSource, seed: int, owner: str) -> tuple[tuple[Stage, ...], BagSource]:
    """Those that these bags call for, and what they make of them. None of them looks at the labels."""
    stages: list[Stage] = []
    if isinstance(bags := source, Bags):
        for plan in (plan_events, plan_text, lambda bags: plan_nested(bags, seed, owner)):
            for stage in plan(bags):
                stages.append(stage)
                bags = stage.apply(bags, owner)[0]
    return tuple(stages), bags


def apply_stages(stages: tuple[Stage, ...], source: BagSource, owner: str) -> tuple[Bags, Ints]:
    """See `Stage.apply`."""
    bags = source if isinstance(source, Bags) else source.sample(int(source.sizes.max()))
    owners = np.arange(len(bags.points))
    for stage in stages:
        bags, moved = stage.apply(bags, owner)
        owners = np.where(owners >= 0, moved[owners], -1)
    return bags, owners


def given_encoder(stages: tuple[Stage, ...], source: BagSource, seed: int) -> Encoder:
    """Of the columns that the user passes. It keeps no text, and no ids of inner bags."""
    encoder, texts = (
        fit_encoder(fair_sample(source, seed).table()),
        [s.column for s in stages if isinstance(s, Text)],
    )
    columns = (
        replace(c, categories=("",)) if c.name in texts or c.unit == WITHIN else c for c in encoder.columns
    )
    return replace(encoder, columns=tuple(columns))


def for_given_points(
    values: list[Floats], source: BagSource, owners: Ints, summed: Floats | bool
) -> list[Floats]:
    """From values for the points that the stages made.

    Points share theirs, or split it where it is `summed`. One that was left out has its bag's mean, or
    nothing.
    """
    flat, counts = np.concatenate(values), np.bincount(owners[owners >= 0]).clip(min=1)
    neutral = np.repeat([each.mean(axis=0) for each in values], source.sizes, axis=0) * np.logical_not(summed)
    found = np.where(owners[:, None] >= 0, (flat / counts[:, None] ** summed)[owners], neutral)
    return np.split(found, np.cumsum(source.sizes)[:-1])
