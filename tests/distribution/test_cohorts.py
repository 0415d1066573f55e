"""Survival, populations, familiarity, nested bags and text."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import bagwise
from bagwise import BagClassifier, BagRegressor, Bags, BagSurvival, DistributionRidge, labeled_bags, plot
from benchmarks.cohorts import patients


def reloaded(model, folder):
    bagwise.save(model, folder / "model")
    return bagwise.load(folder / "model")


def relapses(n, seed):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=n)
    times, ends = rng.exponential(np.exp(-risk)), rng.exponential(2, n)
    bags = Bags(rng.normal(0, np.exp(risk / 3)[:, None, None] ** [1, 0], (n, 60, 2)))
    return bags, pd.DataFrame({"relapsed": times < ends, "months": np.minimum(times, ends)}), risk


def test_survival_curves_are_near_the_true_ones(tmp_path):
    (bags, y, _), (new, truth, risk) = relapses(300, 0), relapses(300, 1)
    model = reloaded(BagSurvival(effort="low").fit(bags, y.to_records(index=False)), tmp_path)

    curves = model.predict_survival(new, [0, 0.3, 1.5])

    assert np.abs(curves - np.exp(-np.outer(np.exp(risk), [0, 0.3, 1.5]))).mean() < 0.05
    assert model.score(new, truth) > 0.68
    assert_allclose([each.mean() for each in model.explain(new[:5])], model.predict(new[:5]), atol=1e-6)
    assert next(iter(model.column_importances(new))) == "x0"


def test_survival_on_noise_stays_near_the_overall_curve():
    (bags, _, _), (new, y, _) = relapses(150, 0), relapses(150, 1)
    assert BagSurvival(effort="low").fit(bags, y).predict_survival(new, 1).std() < 0.05


def test_censored_times_are_never_taken_for_two_targets():
    bags, y, _ = relapses(30, 0)
    with pytest.raises(ValueError, match="Use BagSurvival"):
        BagRegressor().fit(bags, y)
    with pytest.raises(ValueError, match="could mean either"):
        BagSurvival().fit(bags, y.rename(columns={"relapsed": "censored"}))
    with pytest.raises(ValueError, match="a time and an event"):
        BagSurvival().fit(bags, np.c_[y["months"], 1 + y["relapsed"]])


def test_a_planted_population_is_found_by_its_markers_and_tested_on_new_bags():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    cells = rng.normal(size=(60, 400, 6)) + 3 * (rng.random((60, 400, 6)) < [0.3, 0, 0.3, 0.5, 0, 0.1])
    rare = rng.random((60, 400)) < (0.005 + 0.04 * y)[:, None]
    cells[rare, 1], cells[rare, 4] = rng.normal([[4], [-4]], 0.5, (2, rare.sum()))
    model = BagClassifier(effort="low").fit(np.exp(cells[:30]), y[:30])

    found = model.populations(np.exp(cells[30:]), y[30:])

    first = np.array(found.labels) == 0
    assert min(rare[30:][first].mean(), first[rare[30:]].mean()) > 0.8
    assert set() < set(found.table["markers"][0]) <= {"x1", "x4"}
    assert_allclose(found.shares[:, 0], first.mean(axis=1))
    assert found.table["p_value"][0] < 1e-4
    shuffled = model.populations(np.exp(cells[30:]), rng.permutation(y[30:]))
    assert shuffled.table["description"] == found.table["description"]
    assert shuffled.table["p_value"][0] > 0.01
    display = plot.PopulationDisplay(found).plot(Figure().subplots(1, 3))
    assert len(display.scatter_.get_offsets()) == first.sum()
    assert "asinh" in (display.axes_[0].get_xscale(), display.axes_[0].get_yscale())


@pytest.mark.parametrize("model", [BagRegressor(effort="low"), DistributionRidge()], ids=repr)
def test_ordinary_bags_are_flagged_at_the_stated_rate_and_shifted_ones_always(model):
    rng = np.random.default_rng(0)
    bags = rng.normal(rng.normal(0, 0.5, (1200, 1, 8)), 1, (1200, 30, 8))
    model.fit(bags[:200], bags[:200, :, 0].mean(axis=1))
    assert 0.02 < np.mean(model.familiarity(bags[200:]) <= 0.05) < 0.08
    assert model.familiarity(bags[200:300] + 5 * np.eye(8)[3]).max() < 0.01


def test_bags_far_from_all_training_bags_bring_a_warning():
    rng = np.random.default_rng(0)
    bags = rng.normal(rng.normal(0, 0.2, (60, 1, 3)), 1, (60, 100, 3))
    model = BagClassifier(effort="low").fit(bags, np.arange(60) % 2)
    with pytest.warns(bagwise.UnfamiliarDataWarning, match="5 of 5 bags are far"):
        model.predict(bags[:5] + 5)


def test_nested_bags_show_what_flattening_hides(tmp_path):
    people = pd.DataFrame({"patient": range(60), "age": np.arange(60) % 7})
    (bags, y), (new, truth) = (
        labeled_bags(patients(seed, 60), "patient", "sick", ["a", "b", "age"], labels=people, within="sample")
        for seed in (0, 1)
    )
    model = reloaded(BagClassifier(effort="low").fit(bags, y), tmp_path)

    assert roc_auc_score(truth, model.predict_proba(new)[:, 1]) > 0.99
    assert [len(each) for each in model.explain(new[:2])] == [200, 200]
    assert next(iter(model.column_importances(new))) == "a"
    with pytest.raises(ValueError, match="Nested bags need"):
        DistributionRidge().fit(bags, y)


@pytest.mark.parametrize(("gap", "mark"), [("", "QW"), (" ", "refund")])
def test_text_that_is_always_new_is_read_by_its_parts(gap, mark, tmp_path):
    def draw(seed):
        rng, y = np.random.default_rng(seed), np.arange(60).repeat(12) % 2
        parts = rng.choice(
            ["ok", "van", "late", "box", "red", "cup"] if gap else list("ACGQTW"), (720, 8)
        ).astype(object)
        parts[:, 3] = np.where(rng.random(720) < 0.7 * y, mark, parts[:, 3])
        return labeled_bags(
            pd.DataFrame({"id": np.arange(60).repeat(12), "text": list(map(gap.join, parts)), "y": y}),
            "id",
            "y",
        )

    model, (new, truth) = reloaded(BagClassifier(effort="low").fit(*draw(0)), tmp_path), draw(1)
    assert roc_auc_score(truth, model.predict_proba(new)[:, 1]) > 0.95
    assert_array_equal(model.feature_names_in_, ["text"])
    assert model.column_importances(new) == {"text": 1}
