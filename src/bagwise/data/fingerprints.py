"""Which bags are equal, whatever the order of their points, and up to the rounding of an export.

A bag's fingerprint has two parts. Its extremes survive rounding, as the least of rounded values is the
rounded least value. They cannot tell apart bags of counts or categories, which the mean of its points'
hashes can.
"""

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.equality import equal_rows, first_of, tie_codes
from bagwise.data.sampling import PointHash, scramble
from bagwise.data.source import BagSource

_MOST_COLUMNS = 16
# A point's hash is cut into three numbers below 1. Their means are compared to this many decimals, which
# neither the order of adding nor weights in single precision disturb.
_SHIFTS, _DECIMALS = (0, 16, 32), 6


def _extremes(bags: Bags) -> Floats:
    """Each bag's least and greatest value in some columns, and some of its covariates."""

    def some(values: Floats) -> Floats:
        return values[:, :: 1 + values.shape[1] // _MOST_COLUMNS]

    ends = [end.reduceat(some(bags.points), bags.offsets[:-1]) for end in (np.fmin, np.fmax)]
    return np.hstack(ends if bags.covariates is None else [*ends, some(bags.covariates.values)])


def _fingerprints(bags: Bags) -> Floats:
    """A row per bag: its size, its mean hashes, its extremes."""
    table = bags.table()
    with np.errstate(over="ignore"):
        keys = PointHash.of(table.columns, None, 0)(table.values.astype(np.float32))
    keys = scramble(keys.view(np.uint64))  # A key is a sum over columns, whose mean shows only the margins.
    weights = bags.point_weights() / (2**16 + np.pi)  # No mean lies just between two decimals.
    hashes = [np.add.reduceat((keys >> shift & 0xFFFF) * weights, bags.offsets[:-1]) for shift in _SHIFTS]
    return np.column_stack([bags.sizes, *hashes, _extremes(bags)])


def equal_bags(source: BagSource, n_jobs: int | None = None) -> Ints:
    """Codes that equal bags share: from 0, in order of appearance.

    Unless all sizes differ, the points are read once. A scanned bag that is too large to be read in one piece
    matches its copy in single precision, but not one that was rounded to decimals.
    """
    sizes = source.sizes
    if len(np.unique(sizes)) == len(sizes):
        return np.arange(len(sizes))
    seen, hashes, extremes = np.split(source.summarise(_fingerprints, n_jobs), [1, 1 + len(_SHIFTS)], axis=1)
    if (in_pieces := seen[:, 0] < sizes - 1e-3).any():  # Means merge over pieces, and extremes do not.
        extremes[sizes >= sizes[in_pieces].min()] = 0
        extremes = _extremes(source) if isinstance(source, Bags) else extremes
    contents, exact = tie_codes(hashes.round(_DECIMALS)), tie_codes(np.column_stack([sizes, extremes]))
    similar = equal_rows(extremes, within=np.unique(sizes, return_inverse=True)[1])
    # Where other contents give the very same extremes, those prove nothing.
    ambiguous = np.bincount(similar, contents != contents[first_of(exact)][exact]) > 0
    return tie_codes(np.column_stack([similar, np.where(ambiguous[similar], contents, -1)]))
