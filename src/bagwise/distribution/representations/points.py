"""Learning an encoder from a source of bags, and reading the source through it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from inspect import signature

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import MAX_INDICATORS, Encoder, fit_encoder
from bagwise.data.segments import spread_positions
from bagwise.data.source import BagSource
from bagwise.data.table import WITHIN
from bagwise.distribution.representations.dates import clock_columns, with_calendar
from bagwise.kernels.runs import PointSets
from bagwise.runtime.devices import HOST, Device

_SAMPLE_BAGS, _SAMPLE_POINTS, _SAMPLE_CELLS = 5000, 200_000, 2**22
_PART_CELLS = 2**23


def size_cap(sizes: Ints, n_points: int) -> int:
    """The largest cap on a bag's size that leaves `n_points` in all, and at least one a bag."""
    ordered = np.sort(sizes)
    below = np.cumsum(ordered) - ordered
    return max(1, int(((n_points - below) // np.arange(len(sizes), 0, -1)).max()))


def sample_by_age(source: BagSource, n_points: int, seed: int, columns: list[str] | None = None) -> Bags:
    """A sample that a shift of a bag's dates does not change, from a source that can draw one."""
    options = {"by_age": True} if "by_age" in signature(source.sample).parameters else {}
    return source.sample(n_points, seed, columns, **options)


class FairSample(Bags):
    """Samples of the bags at `positions` in a source, and the range of all its bags' effective sizes."""

    positions: Ints
    size_range: tuple[float, float]

    def __init__(self, sample: Bags, positions: Ints, source: BagSource) -> None:
        sizes = source.effective_sizes
        vars(self).update(
            vars(sample), positions=positions, size_range=(float(sizes.min()), float(sizes.max()))
        )


def fair_sample(source: BagSource, seed: int, n_points: int = _SAMPLE_POINTS) -> FairSample:
    """A bounded sample, in which large bags do not crowd out small ones."""
    positions = spread_positions(len(source), _SAMPLE_BAGS, seed)
    some = source.take(positions) if len(positions) < len(source) else source
    sample = sample_by_age(some, size_cap(some.sizes, n_points), seed)
    cap = size_cap(sample.sizes, _SAMPLE_CELLS // max(1, len(sample.columns)))
    return FairSample(sample_by_age(sample, cap, seed), positions, source)


def in_parts(source: BagSource, costs: Ints, budget: int) -> list[BagSource]:
    """Consecutive bags whose costs add up to about the budget."""
    cuts = np.flatnonzero(np.diff(np.cumsum(costs) // budget)) + 1
    return [source.take(part) for part in np.split(np.arange(len(source)), cuts)] if len(cuts) else [source]


def in_memory(source: BagSource, cap: int | None = None, columns: list[str] | None = None) -> Iterator[Bags]:
    """Every bag, whole or cut down to `cap` points, a bounded number of points at a time."""
    cap = cap or int(source.sizes.max())
    for part in in_parts(source, np.minimum(source.sizes, cap) * source.width, _PART_CELLS):
        yield part.sample(cap, 0, columns)


def fit_bag_encoder(
    sample: FairSample,
    scale: bool,
    *,
    y: Floats | None = None,
    weights: Floats | None = None,
    code_width: int = MAX_INDICATORS,
) -> Encoder:
    """An encoder for which every bag counts the same, whatever its size.

    `y` and `weights` have an entry for each bag of the source. They decide whether the calendar is used.
    """
    if any(column.unit == WITHIN for column in sample.columns):
        raise ValueError("Nested bags need a BagRegressor, a BagClassifier or a BagSurvival.")
    even, clock = sample.weights is None and np.ptp(sample.sizes) == 0, clock_columns(sample)
    encoder = fit_encoder(
        sample.table(), weights=None if even else sample.point_weights(), scale=scale, clock=clock
    )
    if clock:
        y = None if y is None else np.asarray(y, float).reshape(len(y), -1)[sample.positions]
        encoder = with_calendar(encoder, sample, y, None if weights is None else weights[sample.positions])
    return replace(encoder, code_width=code_width, bag_sizes=sample.size_range)


def dense_sets(
    encoder: Encoder, bags: Bags, owner: str, warn: bool = False, device: Device = HOST
) -> PointSets:
    values, findings = encoder.examine(bags.table(), owner)
    if warn:
        encoder.warn_of(findings, bags.effective_sizes)
    return PointSets.like(bags, encoder.dense(device.put(values)))


def summarise_aligned(
    source: BagSource,
    encoder: Encoder,
    summary: Callable[[PointSets], Floats],
    owner: str,
    warn: bool,
    n_jobs: int | None,
    device: Device = HOST,
) -> Floats:
    """Merge `summary` over pieces of aligned points, with at most one warning about the whole source."""

    def of_piece(piece: Bags) -> Floats:
        values, findings = encoder.examine(piece.table(), owner)
        means = device.apply(lambda points: summary(PointSets.like(piece, points)), values)
        # A piece may be on another machine, so what it found travels back as further columns.
        flags = np.broadcast_to(findings.ravel(), (len(means), findings.size))
        return np.hstack([means, flags], dtype=means.dtype) if warn else means

    options = {"room": device.room} if isinstance(source, Bags) else {}
    merged = source.summarise(of_piece, n_jobs, **options)
    if not warn:
        return merged
    n_flags = encoder.n_findings
    encoder.warn_of(merged[:, -n_flags:].max(axis=0) > 0, source.effective_sizes)
    return merged[:, :-n_flags]


def summarise_dense(
    source: BagSource,
    encoder: Encoder,
    summary: Callable[[PointSets], Floats],
    owner: str,
    warn: bool,
    n_jobs: int | None,
    device: Device = HOST,
) -> Floats:
    """`summarise_aligned` for a summary of the encoder's dense features."""
    return summarise_aligned(
        source,
        encoder,
        lambda sets: summary(sets.around(encoder.dense(sets.points))),
        owner,
        warn,
        n_jobs,
        device,
    )
