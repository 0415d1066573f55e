"""Feature maps whose bag means have inner products close to the set kernel."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from bagwise.data.arrays import Floats, Ints
from bagwise.data.loops import rescaled
from bagwise.data.segments import merge_runs, split_evenly
from bagwise.kernels import loops
from bagwise.kernels.formulas import Kernel
from bagwise.kernels.gram import SetKernel
from bagwise.kernels.runs import PointSets, Run
from bagwise.runtime.devices import HOST, device_of

# Beyond this, float32 phases are whole numbers of turns and carry no information.
_MAX_TURNS = 1e5


@dataclass(frozen=True)
class FourierMap:
    """Cosines, then sines, of 2π(x - center)·frequencies / bandwidth, scaled to unit length."""

    center: Floats
    bandwidth: float
    frequencies: Floats
    n_components: int

    def __post_init__(self) -> None:
        if self.frequencies.shape != (len(self.center), (self.n_components + 1) // 2):
            raise ValueError("The frequencies do not match the width of the points or of the features.")

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        """The mean features of each bag, in float32."""
        d, n = self.frequencies.shape
        frequencies = np.array(self.frequencies, np.float32, order="C")
        height = max(8, (2**16 if d < 48 else 2**19) // n)
        scaling = (self.center, np.full(d, 1 / self.bandwidth), np.zeros(d), np.full(d, 1e20))
        if sets.points.shape[1] != d:
            raise ValueError(f"These features are for {d} columns, not {sets.points.shape[1]}.")

        device = device_of(sets.points)

        def of_run(bags: slice, cuts: Ints) -> Floats:
            run = Run(sets, bags, cuts)
            points = rescaled(run.points, *scaling, np.float32)
            if device == HOST:
                sums, buffer = (
                    np.zeros((len(run), 2 * n)),
                    np.empty((min(height, len(points)), n), np.float32),
                )
                loops.fourier_block(points, run.weights, run.bag_of, frequencies, buffer, sums)
            else:
                from bagwise.kernels.tiles import fourier_sums

                sums = fourier_sums(points, run, frequencies)
            return (sums * np.sqrt(2 / self.n_components)).astype(np.float32)

        room = device.room
        runs = split_evenly(sets.offsets, min(16384, max(256, 2**19 // d)) * room, max(1, 2**16 // n) * room)
        means = merge_runs(of_run, runs, sets.offsets, n_jobs if device == HOST else 1)
        if self.n_components % 2:  # One feature, cos + sin, stands in for the last pair without bias.
            means[:, n - 1] = (means[:, n - 1] + means[:, -1]) / np.sqrt(2)
        return means[:, : self.n_components]


@dataclass(frozen=True)
class NystroemMap:
    """The kernel with each landmark point, whitened."""

    set_kernel: SetKernel
    landmarks: Floats
    whitening: Floats

    def __post_init__(self) -> None:
        if self.whitening.ndim != 2 or len(self.whitening) != len(self.landmarks):
            raise ValueError("The whitening matrix does not match the landmarks.")

    @property
    def n_components(self) -> int:
        return self.whitening.shape[1]

    def embed(self, sets: PointSets, n_jobs: int | None = None) -> Floats:
        """The mean features of each bag. Whitening would magnify float32's errors, so this is float64."""
        return (
            self.set_kernel.between(sets, PointSets.singles(self.landmarks), float, n_jobs) @ self.whitening
        )


type FeatureMap = FourierMap | NystroemMap


def fourier_map(kernel: Kernel, bandwidth: float, center: Floats, n_components: int, seed: int) -> FourierMap:
    """Random Fourier features. Directions come in orthogonal sets, which lowers their variance."""
    rng, d, n = np.random.default_rng(seed), len(center), (n_components + 1) // 2
    lengths = np.sqrt(kernel.draw_precisions(rng, n) * rng.chisquare(d, n)) / (2 * np.pi)
    bases = np.linalg.qr(rng.normal(size=(-(-n // d), d, min(d, n)))).Q
    directions = bases.transpose(1, 0, 2).reshape(d, -1)[:, :n] * rng.choice([-1, 1], n)
    frequencies = (directions * lengths.clip(max=_MAX_TURNS)).astype(np.float32)
    return FourierMap(center.astype(float), bandwidth, frequencies, n_components)


def nystroem_map(
    kernel: Kernel, bandwidth: float, points: Floats, n_components: int, seed: int
) -> NystroemMap:
    """Features from landmarks drawn among `points`. Columns beyond their kernel's rank are zero."""
    distinct = np.unique(points, axis=0).astype(float)
    landmarks = np.random.default_rng(seed).permutation(distinct)[:n_components]
    set_kernel = SetKernel(kernel, bandwidth)
    basis = inverse_root(set_kernel.between(PointSets.singles(landmarks)))
    return NystroemMap(set_kernel, landmarks, np.pad(basis, ((0, 0), (0, n_components - basis.shape[1]))))


def inverse_root(gram: Floats) -> Floats:
    """W with Wᵀ·gram·W = I, over the directions that stand clear of rounding, the strongest first."""
    spectrum, basis = np.linalg.eigh(gram)
    kept = np.flatnonzero(spectrum > 1e-11 * max(spectrum[-1], 0))[::-1]
    return basis[:, kept] / np.sqrt(spectrum[kept])


def feature_map(
    kernel: Kernel, bandwidth: float, points: Floats, n_components: int, seed: int, fourier: bool
) -> FeatureMap:
    """Fourier or Nyström features for data like `points`."""
    if fourier:
        return fourier_map(kernel, bandwidth, points.mean(axis=0, dtype=float), n_components, seed)
    return nystroem_map(kernel, bandwidth, points, n_components, seed)


def typical_bandwidth(kernel: Kernel, points: Floats) -> float:
    """From the first 500 points: their median distance, or for a kernel of products, their median norm."""
    some = points[:500].astype(float)
    lengths = pdist(some) if kernel.radial else np.linalg.norm(some, axis=1)
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
