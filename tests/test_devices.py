"""The code for a GPU, on CPU tensors and on a GPU if there is one, against literal formulas and NumPy."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import bagwise
from bagwise import BagClassifier, BagRegressor, Bags, DistributionRidge, MeanEmbedding, set_kernel
from bagwise.distribution.learned import registry
from bagwise.distribution.learned.examples import Examples
from bagwise.distribution.representations.registry import plan_encoder
from bagwise.distribution.representations.statistics import plan_statistics
from bagwise.kernels import gram
from bagwise.kernels.formulas import as_kernel
from bagwise.kernels.runs import PointSets
from bagwise.runtime.devices import HOST, as_device
from tests.literal import DOT, RADIAL, literal_set_kernel, random_bags

torch = pytest.importorskip("torch", reason="These tests need the extra gpu.")
DEVICES = [torch.device("cpu"), *["cuda"] * torch.cuda.is_available()]
on_devices = pytest.mark.parametrize("device", DEVICES, ids=str)
TOLERANCE = {np.float64: 1e-9, np.float32: 2e-5}
SIZES = [1, 1, 1, 7, 1, 40, 3]


@on_devices
@pytest.mark.parametrize("kernel", RADIAL, ids=str)
def test_radial_kernels_match_the_double_loop(kernel, device):
    for given_type, working in (np.float64,) * 2, (np.float32,) * 2, (np.float64, np.float32):
        for d, offset in (3, 0), (3, [0, 1e6, 1e6, 0, 0, 1e6, 1e6]), (160, 1e6):
            bags = random_bags(SIZES, d, weighted=True, offset=offset, dtype=given_type)
            for bandwidth in (0.02, d**0.5):
                ours = set_kernel(bags, kernel=kernel, bandwidth=bandwidth, dtype=working, device=device)
                assert ours.dtype == working
                assert_allclose(
                    ours, literal_set_kernel(bags, bags, kernel, bandwidth), 0, TOLERANCE[working]
                )


@on_devices
@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize("d", [3, 768])
def test_nearly_equal_and_very_distant_points_are_accurate(kernel, d, device):
    rng = np.random.default_rng(0)
    steps = np.append(0, np.logspace(-7, 0, 20))[:, None] * rng.normal(size=d)
    near = np.vstack([steps + rng.normal(size=d), rng.normal(size=(20, d))])[:, None]
    for points in (near, np.array([[[0] * d], [[1e25] * d]])):
        bags = Bags(points.astype(np.float32))
        for bandwidth in d**0.5 * np.array([1, 0.6, 0.2, 0.01]):
            ours = set_kernel(bags, kernel=kernel, bandwidth=bandwidth, device=device)
            assert_allclose(ours, literal_set_kernel(bags, bags, kernel, bandwidth), 0, 2e-5)


@on_devices
@pytest.mark.parametrize("kernel", DOT, ids=str)
def test_dot_product_kernels_match_the_double_loop(kernel, device):
    A, B = random_bags(SIZES, 3, weighted=True), random_bags([2, 5], 3, seed=1)
    ours = set_kernel(A, B, kernel=kernel, bandwidth=2, device=device)
    assert_allclose(ours, literal_set_kernel(A, B, kernel, 2), 1e-10)


@on_devices
@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 1500), min_size=1, max_size=4), st.integers(10, 100), st.booleans())
def test_the_size_of_blocks_changes_nothing(device, sizes, run_points, resident):
    A, B = random_bags(sizes, 3, weighted=True, dtype=np.float32), random_bags([9, 200], 3, dtype=np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gram, "_RUN_POINTS", run_points)
        patch.setattr(gram, "_RESIDENT_CELLS", resident * 2**28)
        square, oblong = set_kernel(A, device=device), set_kernel(A, B, device=device)
        sets = PointSets.like(A, A.points).on(as_device(device))
        own = gram.SetKernel(as_kernel("gaussian"), 1.0).own(sets)

    assert (square == square.T).all()
    assert_allclose(square, set_kernel(A, dtype=float), atol=2e-5)
    assert_allclose(oblong, set_kernel(A, B, dtype=float), atol=2e-5)
    assert_allclose(own, square.diagonal(), atol=2e-6)


@on_devices
@pytest.mark.parametrize(("d", "size"), [(1, 1e-3), (3, 1.0), (200, 1.0)])
def test_fourier_features_match_their_definition(d, size, device):
    bags = random_bags([1, 3000, 17, 2], d, weighted=True, dtype=np.float32)
    model = MeanEmbedding(bandwidth=d**0.5 / size, n_components=64, scale=False, device=device).fit(bags)
    phases = 2 * np.pi * (bags.points - model.map_.center) / model.bandwidth_ @ model.map_.frequencies
    waves = np.hstack([np.cos(phases), np.sin(phases)]) * bags.weights[:, None] / 32**0.5
    assert_allclose(model.transform(bags), np.add.reduceat(waves, bags.offsets[:-1]), atol=5e-6)


def mixed_bags(weighted):
    """With a long tail, missing values, many categories and dates."""
    rng = np.random.default_rng(0)

    def frame(n):
        columns = {"plain": rng.normal(size=n), "long": rng.lognormal(0, 2, n)}
        columns["missing"] = np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n))
        columns["kind"] = rng.integers(90, size=n).astype(str)
        return pd.DataFrame(columns | {"day": pd.to_datetime(rng.integers(0, 10**8, n), unit="s")})

    sizes = rng.integers(1, 40, 30)
    weights = [rng.random(n) * (np.arange(n) != 3) for n in sizes] if weighted else None
    return Bags(list(map(frame, sizes)), weights)


@on_devices
@pytest.mark.parametrize("weighted", [False, True])
def test_statistics_and_representations_are_those_of_numpy(weighted, device):
    statistics, sample = plan_statistics(bags := mixed_bags(weighted), 0)
    encoder = plan_encoder(statistics, sample, "the test")
    here, there = (encoder.summarise(bags, sample, "", False, None, at) for at in (HOST, as_device(device)))
    assert_allclose(there.orders, here.orders, atol=1e-9)
    # The highest frequencies of rough kernels show the rounding of single precision.
    assert_allclose(there.means, here.means, atol=1e-3)
    assert_allclose(there.means[:, : statistics.n_means], here.means[:, : statistics.n_means], atol=1e-9)


@on_devices
@pytest.mark.parametrize(
    "model",
    [
        MeanEmbedding(method="nystroem", n_components=20),
        MeanEmbedding(n_components=33),
        DistributionRidge(),
        DistributionRidge(outer_kernel="gaussian"),
        DistributionRidge(solver="features", n_components=64),
        DistributionRidge("linear"),
    ],
    ids=str,
)
def test_the_papers_estimators_give_the_results_of_numpy(model, device):
    bags = mixed_bags(True)
    y = np.add.reduceat(bags.points[:, 0] * bags.weights, bags.offsets[:-1])
    here, there = (clone(model).set_params(device=at).fit(bags, y) for at in ("cpu", device))
    if isinstance(model, MeanEmbedding):
        assert_allclose(there.transform(bags), here.transform(bags), atol=1e-5)
    else:
        assert_allclose(there.predict_interval(bags), here.predict_interval(bags), atol=2e-3)
        assert_allclose(there.explain(bags[:2])[1], here.explain(bags[:2])[1], atol=2e-2)


def rare_points(n_bags, seed):
    rng, y = np.random.default_rng(seed), np.arange(n_bags) % 2
    bags = [rng.normal(size=(n, 6)) for n in rng.integers(30, 40, n_bags)]
    for bag in bags[1::2]:
        bag[0] = rng.normal([3, -3, 3, 0, 0, 0], 0.3)
    return Bags(bags, [rng.uniform(0.5, 1, len(bag)) for bag in bags]), y


@on_devices
def test_every_set_function_learns_what_it_does_in_numpy(device, monkeypatch):
    """Training magnifies rounding, so the scores are alike and not equal."""
    monkeypatch.setattr(Examples, "add_something", lambda *_: True)
    bags, y = rare_points(40, 0)
    sets, y = PointSets.like(bags, bags.points.astype(np.float32)), y[:, None] * 1.0
    trains = np.arange(40) // 2 % 2 != np.arange(3)[:, None]
    examples = Examples(sets, y, y - 0.5, np.ones(40), trains, ~trains, np.arange(6), effort=0.1)
    shops = [registry.Workshop(examples, 1, at) for at in (HOST, as_device(device))]
    for name, learner in (each for stage in registry.SET_FUNCTIONS for each in stage.items()):
        if name != "mean of splines":
            functions = [learner(shop) for shop in shops]
            here, there = (each.scores(sets) for each in functions)
            assert np.abs(there - here).mean() < 0.1 * here.std(), name
            assert_allclose(functions[1].scores(shops[1].examples.sets), there, atol=1e-4, err_msg=name)


@on_devices
def test_a_model_from_a_device_predicts_without_it(device, tmp_path, monkeypatch):
    model, (new, y) = BagClassifier(effort="low", device=device).fit(*rare_points(60, 0)), rare_points(60, 1)
    chances = model.predict_proba(new)
    assert roc_auc_score(y, chances[:, 1]) > 0.97
    assert model.members_["rare points"] > 0.3

    bagwise.save(model, tmp_path / "model.bagwise")
    pickled = pickle.dumps(model.set_params(device=str(device).replace("cpu", "cuda")))
    monkeypatch.setitem(sys.modules, "torch", None)
    loaded = bagwise.load(tmp_path / "model.bagwise"), pickle.loads(pickled)
    monkeypatch.undo()
    for each in loaded:
        assert each.device == "cpu"
        assert_allclose(each.predict_proba(new), chances, atol=2e-3)


def test_a_device_that_is_not_there_is_a_clear_error(monkeypatch):
    bags, y = rare_points(8, 0)
    for model in (BagRegressor, BagClassifier, bagwise.BagSurvival, DistributionRidge, MeanEmbedding):
        with pytest.raises(ValueError, match=r"cuda:99 is a GPU, but PyTorch .* finds"):
            pickle.loads(pickle.dumps(model(device="cuda:99"))).fit(bags, y)
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or"):
        set_kernel(bags, device="gpu")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="extra 'gpu'"):
        set_kernel(bags, device="cuda")
