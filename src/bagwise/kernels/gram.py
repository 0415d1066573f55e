"""The exact set kernel: K(P, Q), the weighted mean of k(a, b) over a in P and b in Q."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats
from bagwise.data.bags import Bags, all_finite
from bagwise.data.encoder import listed
from bagwise.kernels import loops
from bagwise.kernels.formulas import DotProduct, Kernel, as_kernel, check_positive
from bagwise.kernels.runs import PointSets, Run
from bagwise.runtime.devices import HOST, Device, as_device, device_of
from bagwise.runtime.threads import thread_map

_RUN_POINTS, _RUN_CELLS, _RUN_BAGS = 2048, 2**19, 512
# Up to this many values stay on a device. More are sent for each block.
_RESIDENT_CELLS = 2**28
# Up to this many columns, differences are quicker than a matrix product.
_FEW_COLUMNS = 32


def set_kernel(
    A: Any,
    B: Any = None,
    *,
    kernel: str | Kernel = "gaussian",
    bandwidth: float = 1.0,
    dtype: Any = None,
    n_jobs: int | None = None,
    device: Any = "cpu",
) -> Floats:
    """The weighted mean of a point kernel over all pairs of points, for each pair of bags.

    It is exact, and columns are not rescaled.

    Parameters
    ----------
    A, B : Bags, or lists of arrays or frames
        Numbers without gaps. `B` defaults to `A`. Named columns are matched by name.
    kernel : str or kernel object
        "gaussian", "exponential", "cauchy", "generalized_t", "inverse_multiquadric", "rational_quadratic",
        "matern32", "matern52", "polynomial" or "linear".
    bandwidth : float
    dtype : {float32, float64}, optional
        The working precision; by default, the input's.
    n_jobs : int, optional
        Threads; by default, as many as BLAS may use.
    device : {"cpu", "cuda", "cuda:1", ...}
        Where the work on points runs. A GPU needs the extra `gpu`.

    Returns
    -------
    array of shape (len(A), len(B))

    Examples
    --------
    >>> set_kernel([[[0.0], [2.0]]], [[[0.0]], [[1.0]]], kernel="cauchy")
    array([[0.6, 0.5]])
    """
    place = as_device(device)
    a, a_names = _numeric(A)
    b = None
    if B is not None:
        b, b_names = _numeric(B)
        if a_names and b_names and a_names != b_names:
            if differing := sorted({*a_names} ^ {*b_names}):
                raise ValueError(f"A and B must have the same columns, but only one has {listed(differing)}.")
            b = PointSets(b.points[:, [b_names.index(name) for name in a_names]], b.offsets, b.weights)
        if a.points.shape[1] != b.points.shape[1]:
            raise ValueError(
                f"The bags of A have {a.points.shape[1]} columns and those of B {b.points.shape[1]}: "
                "give both the same columns."
            )
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
    between = SetKernel(as_kernel(kernel), check_positive(bandwidth, "bandwidth")).between
    return between(a, b, dtype, n_jobs, place)


def _numeric(bags: Any) -> tuple[PointSets, list[str] | None]:
    bags = bags if isinstance(bags, Bags) else Bags(bags)
    table = bags.table()
    remedy = "set_kernel takes plain numbers; the estimators encode categories, dates and gaps."
    if other := [column.name for column in table.columns if column.kind != "number"]:
        raise ValueError(f"Column {other[0]!r} is not numeric. {remedy}")
    if not table.columns:
        raise ValueError("The points have no columns: give them at least one.")
    if not all_finite(table.values):
        point, column = np.argwhere(np.isnan(table.values))[0]
        raise ValueError(
            f"Column {table.names[column]!r} of {bags.owner_of(point)} has a gap (NaN). {remedy}"
        )
    return PointSets.like(bags, table.values), table.names if table.named else None


@dataclass(frozen=True)
class SetKernel:
    """A point kernel and its bandwidth, between bags."""

    kernel: Kernel
    bandwidth: float

    def between(
        self,
        a: PointSets,
        b: PointSets | None = None,
        dtype: Any = None,
        n_jobs: int | None = None,
        device: Device | None = None,
    ) -> Floats:
        """K for each bag of `a` with each of `b`; without `b`, with each other. By default, where `a` is."""
        other, device = a if b is None else b, device or device_of(a.points)
        if a.points.shape[1] != other.points.shape[1]:
            raise ValueError("Both sides of a set kernel need the same columns.")
        dtype = np.dtype(np.result_type(a.points.dtype, other.points.dtype) if dtype is None else dtype)
        if isinstance(self.kernel, DotProduct):
            left = (a.means() / self.bandwidth).astype(dtype)
            with np.errstate(over="ignore", invalid="ignore"):
                return self._finite(
                    left @ (left if b is None else (b.means() / self.bandwidth).astype(dtype)).T
                )
        # The loops run along the second side, which is slow where that is short.
        if len(a.points) > len(other.points) and len(other.points) < 256:
            return self.between(other, a, dtype, n_jobs, device).T
        gram = np.empty((len(a), len(other)), dtype)
        if device != HOST and a.points.size + other.points.size < _RESIDENT_CELLS:
            a, b = a.on(device), None if b is None else b.on(device)
        self._fill(gram, a, b, n_jobs if device == HOST else 1, device)
        return self._finite(gram)

    def own(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        """K(P, P) for each bag."""
        if isinstance(self.kernel, DotProduct):
            return ((sets.means() / self.bandwidth) ** 2).sum(axis=1)

        device = device_of(sets.points)

        def of_run(run: Run) -> Floats:
            if run.whole:
                return self._block(run, run, loops.OWN_PAIRS, sets.points.dtype, device).diagonal().copy()
            return self.between(sets.take(np.array([run.bags.start])))[0]

        # A device computes all pairs of a run's bags, so its runs stay as short as the host's.
        runs = [run for run in _runs(sets, HOST) if run.cuts[0] == sets.offsets[run.bags.start]]
        return np.concatenate(thread_map(of_run, runs, n_jobs if device == HOST else 1), dtype=float)

    def _fill(
        self, gram: Floats, a: PointSets, b: PointSets | None, n_jobs: int | None, device: Device
    ) -> None:
        a_runs = _runs(a, device)
        b_runs = a_runs if b is None else _runs(b, device)

        def work(task: tuple[int, range]) -> dict[tuple[int, int], Floats]:
            """Stores the blocks between whole bags, and returns the partial sums of the rest."""
            left, partial = a_runs[task[0]], dict[tuple[int, int], Floats]()
            for right in (b_runs[j] for j in task[1]):
                block = self._block(
                    left, right, loops.UPPER_PAIRS if left is right else loops.ALL_PAIRS, gram.dtype, device
                )
                if b is None and left is not right and left.bags == right.bags:
                    block *= 2
                if left.whole and right.whole:
                    loops.store_block(block, left.bags.start, right.bags.start, b is None, gram)
                else:
                    _add(partial, (left.bags.start, right.bags.start), block)
            return partial

        step = -(-len(b_runs) // 16)
        tasks = [
            (i, range(j, min(j + step, len(b_runs))))
            for i in range(len(a_runs))
            for j in range(i if b is None else 0, len(b_runs), step)
        ]
        totals: dict[tuple[int, int], Floats] = {}
        for start in range(0, len(tasks), 1024):  # In batches, so that waiting results stay few.
            for partial in thread_map(work, tasks[start : start + 1024], n_jobs):
                for corner, block in partial.items():
                    _add(totals, corner, block)
        for (row, column), block in totals.items():
            loops.store_block(block, row, column, b is None, gram)

    def _block(self, a: Run, b: Run, pairs: int, dtype: np.dtype, device: Device) -> Floats:
        """Weighted sums of the kernel between two runs, in float64."""
        kernel, scale, d = self.kernel, 1 / self.bandwidth, a.points.shape[1]
        if device != HOST:
            from bagwise.kernels.tiles import kernel_block

            return kernel_block(kernel, scale, a, b, dtype, device.name)
        # Centring in float64, before any cast, keeps the precision of points that lie far from the origin.
        center = (
            a.points[:: -(-len(a.points) // 16)].mean(axis=0, dtype=float) if kernel.radial else np.zeros(d)
        )
        left, right = _prepared(a, center, scale, True, dtype), _prepared(b, center, scale, False, dtype)
        if kernel.radial:
            # Squared norms below these lose under 1e-5 in float32, and 1e-11 in float64, to rounding.
            rounded, cancelled = (4096.0, 8.0) if dtype == np.float32 else (1e9, 1e4)
            by_differences = d <= _FEW_COLUMNS and kernel.smoothness >= 1 and left[1][:, d].max() < rounded
            trusted_norm = cancelled if kernel.smoothness >= 2 else 0.0
        else:
            right[1][:, :d] *= -0.5
            left[1][:, d:] = right[1][:, d:] = 0
            by_differences, trusted_norm = False, np.inf
        # A larger tile spills from the cache, but pays for BLAS's packing of many columns.
        height, width = (loops.ROWS, 512) if by_differences else (128, 512) if d < 48 else (512, 512)
        width = (
            width if pairs == loops.ALL_PAIRS else 128 if len(b.points) < 1024 else 256
        )  # On the diagonal, narrow tiles waste less.
        block, how = np.zeros((len(a), len(b))), (bool(by_differences), trusted_norm, pairs, height, width)
        loops.set_kernel_block(kernel.formula, kernel.s, scale, left, right, *how, block)
        return block

    def _finite(self, gram: Floats) -> Floats:
        if not self.kernel.radial and not np.isfinite([gram.min(), gram.max()]).all():
            raise ValueError(
                f"{self.kernel!r} overflows on these points. Scale them, or raise the bandwidth."
            )
        return gram


def _runs(sets: PointSets, device: Device) -> list[Run]:
    n_points = min(_RUN_POINTS, max(32, _RUN_CELLS // sets.points.shape[1]))
    return sets.runs(n_points * device.room, _RUN_BAGS)


def _prepared(run: Run, center: Floats, scale: float, left: bool, dtype: np.dtype) -> tuple[Array, ...]:
    points = np.array(run.points, dtype=float, order="C")
    augmented = np.empty((len(points) + loops.ROWS, points.shape[1] + 2), dtype)
    augmented[len(points) :] = 0  # The last rows are read along with a few more.
    loops.augment(points, center, scale, left, augmented)
    return points, augmented, run.weights, run.bag_of, run.offsets


def _add(sums: dict[tuple[int, int], Floats], corner: tuple[int, int], block: Floats) -> None:
    sums[corner] = sums[corner] + block if corner in sums else block
