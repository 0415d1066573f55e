"""Finding a rare kind of point that goes with the label.

Points are put on a sphere, where a linear filter picks out a neighbourhood or a direction alike. Training
points are tried as prototypes. The best are then moved, again and again, to the difference between the
points that they pick in bags with high labels and those that they pick in the others.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.segments import in_blocks
from bagwise.distribution.learned.examples import Examples, View, correlations
from bagwise.distribution.representations.codebook import lloyd
from bagwise.distribution.representations.order_statistics import equal_sized
from bagwise.predictors.algebra import Apply, Linear, chain
from bagwise.predictors.base import predict_in_blocks
from bagwise.runtime.devices import HOST, device_of
from bagwise.runtime.threads import thread_map

# So many prototypes are tried for each point of a typical bag, so that a kind with one point a bag is met.
_TRIES, _MOST_TRIES = 6, 1200
_N_KINDS, _FOR_KINDS = 48, 3000
# Of each sharpness, so many seeds are given a trial of a step or two, and so many go on.
_N_TRIED, _N_KEPT, _TRIAL_STEPS, _N_STEPS = 8, 2, 2, 5
_CHUNK, _TILE = 100, 128
# Inverse temperatures, in standard deviations of a filter's scores: for a few points, and for a small share.
_SHARPNESS = np.array([[5.0], [1.5]], np.float32)
_MOST_VALUES = 2**23

# Bags of one size: their positions, their points and their weights.
type Batch = tuple[Ints, Floats, Floats]


class Batches(NamedTuple):
    parts: list[Batch]
    n_jobs: int | None


@dataclass(frozen=True)
class Filters(View):
    """Standardised scores of points, in a column for each model and output.

    A filter's sign is -1 if the points that it picks go with low labels.
    """

    signs: Floats


def _unusual(sphere: Floats, n: int, rng: np.random.Generator) -> Ints:
    """Up to n points, from two draws that favour those far from common kinds: a little, and much."""
    some = np.asarray(sphere[rng.integers(len(sphere), size=min(2 * len(sphere), _FOR_KINDS))])
    common = lloyd(some, some[:_N_KINDS], 1 + len(some) // (4 * _N_KINDS))
    lengths = (common**2).sum(axis=1, keepdims=True)
    blocks = in_blocks(sphere, 4096 * device_of(sphere).room)
    squares = np.asarray(np.hstack([(lengths - 2 * common @ block.T).min(axis=0) for block in blocks]))
    keys = np.log(rng.exponential(size=(2, len(sphere)))) - np.array([[3], [30]]) * np.log(1.001 + squares)
    return np.unique(np.argpartition(keys, n // 2, axis=1)[:, : n // 2])


def _nearness(batches: Batches, prototypes: Floats, n_bags: int) -> Floats:
    """To each bag's nearest point; and its mean over chunks of the bag, which follows a small share."""
    nearness = np.empty((2, n_bags, len(prototypes)), np.float32, like=prototypes)
    tile = _TILE * device_of(prototypes).room

    def fill(batch: Batch) -> None:
        bags, points, _ = batch
        n_chunks = max(1, points.shape[1] // _CHUNK)
        chunk = points.shape[1] // n_chunks
        for start in range(0, len(prototypes), tile):
            some = slice(start, start + tile)
            cosines = np.tensordot(points, prototypes[some].T, 1)
            nearest = cosines[:, : chunk * n_chunks].reshape(len(bags), chunk, n_chunks, -1).max(axis=1)
            rest = cosines[:, chunk * n_chunks - 1 :].max(axis=1)
            nearness[0, bags, some] = np.maximum(nearest.max(axis=1), rest)
            nearness[1, bags, some] = nearest.mean(axis=1)

    thread_map(fill, batches.parts, batches.n_jobs)
    return np.asarray(nearness)


def _seeds(
    examples: Examples, sphere: Floats, batches: Batches, pulls: Floats, n_best: int
) -> tuple[Ints, Floats]:
    """The best training points and their signs, of shape (n_models, n_outputs, 2, n_best)."""
    sets, masses = examples.sets, examples.masses.T
    n = min(len(sphere), int(np.clip(_TRIES * sets.sizes.mean(), 100, _MOST_TRIES) * max(1, examples.effort)))
    tried = _unusual(sphere, n, np.random.default_rng(examples.seed))
    n, owners = len(tried), np.searchsorted(sets.offsets, tried, side="right") - 1
    nearness = _nearness(batches, sphere[tried], len(sets))
    nearness = -np.log(1.02 - nearness)  # It is the close matches that tell.
    # A prototype is nearest to its own bag, whatever the label.
    nearness[:, owners, np.arange(n)] = np.median(nearness, axis=1)
    nearness -= nearness.mean(axis=1, keepdims=True)
    spreads = np.sqrt((masses @ nearness**2 - (masses @ nearness) ** 2).clip(min=1e-12))
    scores = np.tensordot(pulls, nearness, (0, 1)) / spreads.transpose(1, 0, 2)[:, None]
    scores *= examples.trains[:, None, None, owners]
    best = np.argsort(-np.abs(scores), axis=3, kind="stable")[..., :n_best]
    return tried[best], np.where(np.take_along_axis(scores, best, 3) < 0, -1, 1).astype(np.float32)


def _pick(batches: Batches, filters: Floats) -> tuple[Floats, Floats]:
    """Each bag's soft maximum under its own `filters` (n_bags, n_filters, n_columns), and the point there."""
    peaks, picked = np.empty(filters.shape[:2], np.float32, like=filters), np.empty_like(filters)

    def fill(batch: Batch) -> None:
        bags, points, weights = batch
        scores = filters[bags] @ points.transpose(0, 2, 1)
        top = scores.max(axis=2, keepdims=True)
        scores -= top
        np.exp(np.maximum(scores, -30, out=scores), out=scores)
        scores *= weights[:, None]
        totals = scores.sum(axis=2, keepdims=True)
        peaks[bags], picked[bags] = (top + np.log(totals))[..., 0], scores @ points / totals

    thread_map(fill, batches.parts, batches.n_jobs)
    return np.asarray(peaks), picked


def _climb(
    examples: Examples,
    sphere: Floats,
    batches: Batches,
    pulls: Floats,
    seeds: Ints,
    signs: Floats,
    n_steps: int,
) -> tuple[Floats, Floats]:
    """From each seed, the best filter that was met, and its correlation with the labels.

    In many columns a filter can pick whatever points it was made of. So a bag is always read by the filter
    without its own part, and the correlation is nearly a held-out one.
    """
    n, some = len(pulls), sphere[:: 1 + len(sphere) // 2000]
    pulls = pulls[..., None, None] * signs
    pulls = (2 * pulls / (np.abs(pulls).sum(axis=0) + 1e-20)).reshape(n, -1, 1)
    masses, sharpness = (
        examples.masses.repeat(seeds[0].size, axis=1),
        np.broadcast_to(_SHARPNESS, seeds.shape),
    )
    filters = sphere[seeds.ravel()]
    parts: Floats = np.zeros((n, *filters.shape), np.float32, like=filters)
    best, best_fits = np.zeros_like(filters), np.full(seeds.size, -np.inf)
    owners = np.searchsorted(examples.sets.offsets, seeds.ravel(), side="right") - 1
    for step in range(n_steps):
        spreads, own = (some @ filters.T).std(axis=0).clip(min=1e-4), filters - parts
        sizes = np.linalg.norm(filters, axis=1) * sharpness.ravel() / spreads
        own *= (sizes / (np.sqrt(np.einsum("bkd,bkd->bk", own, own)) + 1e-12))[..., None]
        peaks, picked = _pick(batches, own)
        if not step:
            peaks[owners, np.arange(seeds.size)] = np.median(peaks, axis=0)
        fits = correlations(peaks, pulls[..., 0] / (masses + 1e-30), masses)
        better = fits > best_fits
        best[better], best_fits[better] = (filters / spreads[:, None])[better], fits[better]
        picked -= np.einsum("bk,bkd->kd", masses, picked)
        picked *= pulls
        parts = (parts + picked) / 2 if step else picked
        filters = parts.sum(axis=0)
    return np.asarray(best), best_fits


def search(examples: Examples, white: View, n_jobs: int | None) -> Filters:
    """Each model's best filter for each output, from a whitened view of the points."""
    n_heads, d = len(examples.trains) * examples.y.shape[1], examples.sets.points.shape[1]
    n_best = max(1, _N_TRIED // examples.y.shape[1])
    examples = replace(examples, sets=examples.sets.around(white.values))
    examples = examples.at_most(int(np.clip(_MOST_VALUES // (2 * n_best * n_heads * d), 200, 1000)))
    sets, y = examples.sets, examples.standard
    sphere, weights = predict_in_blocks(Apply("sphere"), sets.points), sets.point_weights().astype(np.float32)
    parts = [
        (bags, sphere[rows], np.asarray(weights[rows], like=sphere))
        for bags, rows in equal_sized(sets, 64 * len(sphere) // len(y))
    ]
    # Threads would only take turns at small batches.
    batches = Batches(parts, n_jobs if sphere.size > 2**13 * len(parts) and device_of(sphere) == HOST else 1)
    pulls = examples.masses[:, :, None] * (y[:, None] - examples.masses.T @ y)
    seeds, signs = _seeds(examples, sphere, batches, pulls, n_best)
    if n_best > _N_KEPT:
        fits = _climb(examples, sphere, batches, pulls, seeds, signs, _TRIAL_STEPS)[1].reshape(seeds.shape)
        kept = np.argsort(-fits, kind="stable")[..., :_N_KEPT]
        seeds, signs = np.take_along_axis(seeds, kept, 3), np.take_along_axis(signs, kept, 3)
    filters, fits = _climb(examples, sphere, batches, pulls, seeds, signs, _N_STEPS)
    chosen = fits.reshape(n_heads, -1).argmax(axis=1) + np.arange(n_heads) * seeds[0, 0].size
    standard = Linear(
        filters[chosen].T.copy(), -filters[chosen] @ np.asarray(sphere.mean(axis=0, dtype=float))
    )
    scoring = chain(Apply("sphere"), standard)
    scores = np.asarray(predict_in_blocks(scoring, white.values), np.float32)
    return Filters(chain(white.predictor, scoring), scores, signs.ravel()[chosen])
