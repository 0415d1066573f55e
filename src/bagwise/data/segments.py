"""Index arithmetic on flat arrays that are cut into consecutive segments."""

import threading
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.runtime.threads import thread_map


def offsets_of(sizes: Ints) -> Ints:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """range(start, start + size) for each pair, end to end."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def in_blocks(values: Array, most: int) -> list[Array]:
    """Views of consecutive rows, nearly equal in number and at most `most` each."""
    return np.array_split(values, max(1, -(-len(values) // most)))


def split_evenly(offsets: Ints, n_points: int, n_segments: int) -> Iterator[tuple[slice, Ints]]:
    """Runs of at most `n_points` items in at most `n_segments` segments: which segments, and their bounds.

    Only a segment that is too long by itself is cut, into runs that hold nothing else.
    """
    first = 0
    while first < len(offsets) - 1:
        stop = min(
            int(np.searchsorted(offsets, offsets[first] + n_points, side="right")) - 1, first + n_segments
        )
        if stop > first:
            yield slice(first, stop), offsets[first : stop + 1]
        else:
            stop, size = first + 1, offsets[first + 1] - offsets[first]
            n_runs = -(-size // n_points)
            cuts = offsets[first] + np.arange(n_runs + 1) * size // n_runs
            yield from ((slice(first, stop), cuts[run : run + 2]) for run in range(n_runs))
        first = stop


def merge_runs(
    of_run: Callable[[slice, Ints], Floats | None],
    runs: Iterable[tuple[slice, Ints]],
    offsets: Ints,
    n_jobs: int | None,
) -> Floats:
    """A row per segment from the rows of `split_evenly`'s runs. A cut segment's are summed in float64."""
    merged, lock = np.empty((len(offsets) - 1, 0)), threading.Lock()

    def work(run: tuple[slice, Ints]) -> tuple[int, Floats] | None:
        nonlocal merged
        (segments, cuts), rows = run, of_run(*run)
        if rows is None:
            return None
        with lock:
            if not merged.size:
                merged = np.empty((len(merged), rows.shape[1]), rows.dtype)
        if cuts[-1] - cuts[0] < offsets[segments.stop] - offsets[segments.start]:
            return segments.start, rows[0].astype(float)
        merged[segments] = rows
        return None

    totals: dict[int, Floats] = {}
    for segment, row in filter(None, thread_map(work, runs, n_jobs)):
        totals[segment] = totals.get(segment, 0) + row
    for segment, total in totals.items():
        merged[segment] = total
    return merged


def spread_positions(n: int, most: int, seed: int) -> Ints:
    """At most `most` random positions below n, in order."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(seed).choice(n, most, replace=False))
