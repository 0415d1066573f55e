import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from bagwise import Bags, DistributionRidge, MeanEmbedding
from bagwise.distribution import ridge_solvers
from tests.literal import RADIAL, literal_set_kernel, random_bags, spread_task

BAGS, NEW = random_bags([1, 4, 9, 2, 7] * 4, weighted=True), random_bags([3, 1, 8], seed=1)
Y = np.random.default_rng(0).normal(5, 1, (20, 2))
FIXED = {"bandwidth": 1.3, "outer_bandwidth": 0.8, "alpha": 0.05, "scale": False}


@pytest.mark.parametrize("kernel", ["gaussian", "matern32", "polynomial", "linear"])
@pytest.mark.parametrize("outer", ["linear", "exponential", "cauchy"])
def test_predictions_are_the_papers_formula(kernel, outer):
    def between(A, B):
        inner = literal_set_kernel(A, B, kernel, 1.3)
        if outer == "linear":
            return inner
        own_a, own_b = (literal_set_kernel(bags, bags, kernel, 1.3).diagonal() for bags in (A, B))
        return RADIAL[outer](np.sqrt((own_a[:, None] + own_b - 2 * inner).clip(0)) / 0.8)

    model = DistributionRidge(kernel, outer_kernel=outer, solver="exact", fit_intercept=False, **FIXED)
    expected = between(NEW, BAGS) @ np.linalg.solve(between(BAGS, BAGS) + 0.05 * np.eye(20), Y)
    assert_allclose(model.fit(BAGS, Y).predict(NEW), expected, atol=1e-8)


@pytest.mark.parametrize("outer", ["linear", "exponential"])
def test_leave_one_out_matches_refitting(outer):
    model = DistributionRidge(outer_kernel=outer, **FIXED)
    assert_allclose(
        model.fit(BAGS, Y).held_out_, cross_val_predict(model, BAGS, Y, cv=LeaveOneOut()), atol=1e-7
    )


def test_whole_weights_count_as_copies_of_bags():
    copies, model = np.arange(20) % 3, DistributionRidge(**FIXED)
    repeated = np.repeat(np.arange(20), copies)
    # Labels that differ a little make these repeated measurements, and not accidental copies.
    apart = 0.1 * (np.diff(repeated, prepend=-1) == 0) - 0.1 * (np.diff(repeated, append=99) == 0)
    expected = model.fit(BAGS[repeated], (Y[repeated].T + apart).T).predict(NEW)
    assert_allclose(model.fit(BAGS, Y, sample_weight=copies).predict(NEW), expected)


@pytest.mark.parametrize(
    ("kernel", "outer"), [("gaussian", "linear"), ("polynomial", "gaussian"), ("linear",) * 2]
)
def test_many_features_approach_the_exact_solver(kernel, outer):
    models = (
        DistributionRidge(kernel, outer_kernel=outer, solver=s, n_components=2**15, **FIXED)
        for s in ("exact", "features")
    )
    exact, approximate = (model.fit(BAGS, Y).predict(NEW) for model in models)
    assert_allclose(approximate, exact, atol=0.05)


def test_auto_moves_to_features_and_landmarks_and_keeps_its_accuracy(monkeypatch):
    (bags, y), (new, truth) = spread_task(120, 25), spread_task(100, 25, seed=1)
    exact = DistributionRidge(outer_kernel="exponential").fit(bags, y)
    monkeypatch.setattr(ridge_solvers, "_AUTO_BAGS", 100)
    monkeypatch.setattr(ridge_solvers, "_N_LANDMARKS", 60)

    large = DistributionRidge(outer_kernel="exponential").fit(bags, y)

    assert (exact.solver_, large.solver_, len(large.outer_.norms)) == ("exact", "features", 60)
    assert large.score(new, truth) > exact.score(new, truth) - 0.02 > 0.8


def test_the_search_finds_a_signal_far_below_the_median_distance():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 1, (150, 10, 1))
    y = np.sin(50 * points).mean(axis=(1, 2))
    assert DistributionRidge().fit(points[:100], y[:100]).score(points[100:], y[100:]) > 0.99


def test_an_exact_gram_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="solver='features'"):
        DistributionRidge(solver="exact").fit(np.zeros((1_000_000, 1, 1)), np.zeros(1_000_000))


@pytest.mark.parametrize("solver", ["exact", "features"])
@pytest.mark.parametrize("outer", ["linear", "gaussian"])
def test_scores_are_the_effect_of_a_points_weight(solver, outer):
    model = DistributionRidge(outer_kernel=outer, solver=solver, **FIXED).fit(BAGS, Y[:, 0])
    bag, step = NEW[2], 0.01
    ahead, behind = (Bags([bag] * 8, (1 - s) / 8 + s * np.eye(8)) for s in (step, -step))

    scores = model.explain([bag])[0]

    assert scores.mean() == pytest.approx(model.predict([bag])[0], abs=1e-5)
    assert_allclose(
        scores - scores.mean(), (model.predict(ahead) - model.predict(behind)) / (2 * step), atol=2e-3
    )


@pytest.mark.parametrize(
    ("kernel", "method"), [("cauchy", "auto"), ("cauchy", "nystroem"), ("polynomial", "auto")]
)
def test_embeddings_approximate_the_set_kernel(kernel, method):
    rows = MeanEmbedding(kernel, 2.0, 4001, method, scale=False).fit_transform(BAGS)
    assert rows.shape == (20, 4001)
    assert_allclose(rows @ rows.T, literal_set_kernel(BAGS, BAGS, kernel, 2.0), atol=0.03)
