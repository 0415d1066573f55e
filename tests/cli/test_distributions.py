"""Quantiles, exposures, error bars and effects in the commands."""

import json
from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bagwise
from bagwise.evaluation.scores import empirical_crps


def test_a_samples_crps_is_its_definition():
    sample, y, weights = np.random.default_rng(0).exponential(size=(3, 30)).round(1) + 0.1
    share = weights / weights.sum()
    expected = np.abs(y[:, None] - sample) @ share - share @ np.abs(sample[:, None] - sample) @ share / 2
    assert_allclose(empirical_crps(sample, weights, y), expected)


@pytest.mark.slow
@pytest.mark.parametrize("of_bags", [False, True])
def test_counts_with_exposures_go_from_a_file_to_quantiles(of_bags, bagwise_run, refusal, tmp_path):
    rng = np.random.default_rng(0)
    age, years = rng.random(200), rng.uniform(0.1, 9, 200)
    table = pl.DataFrame({"age": age, "years": years, "claims": rng.poisson(years * (0.2 + 2 * age))})
    table = pl.concat([table.with_row_index("policy")] * (1 + of_bags))
    table.write_csv(data := tmp_path / "policies.csv")
    options = ["--target", "claims", "--exposure", "years", *["--bag", "policy"] * of_bags]
    bagwise_run("fit", data, *options, "-o", model := tmp_path / "model")

    found = bagwise_run("predict", model, data, "--quantiles", "0.05,0.5").table

    assert list(bagwise.load(model).feature_names_in_) == ["age"]
    assert np.abs(found["prediction"].to_numpy() / (years * (0.2 + 2 * age)) - 1).mean() < 0.15
    assert (found["quantile_0.05"] == found["lower"]).all()
    assert (found["quantile_0.5"] % 1 == 0).all()
    table.with_columns(years=None).write_csv(tmp_path / "blank.csv")
    assert "exposure" in refusal("predict", model, tmp_path / "blank.csv")
    assert "0.1,0.5,0.9" in refusal("predict", model, data, "--quantiles", "5,95")
    scores = json.loads(bagwise_run("evaluate", data, *options, "--folds", 2, "--json").out)["scores"]
    assert scores["model"]["rmse"]["value"] < 0.8 * scores["constant"]["rmse"]["value"]


def test_columns_that_foretell_only_the_spread_are_of_use(tmp_path):
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"idle": rng.random(800), "turmoil": rng.random(800)})
    result = bagwise.evaluate(
        bagwise.MeanVarianceRegressor(), X, rng.normal(0, np.exp(2 * X["turmoil"].to_numpy())), folds=3
    )
    assert "the columns are of use for its error bars (CRPS" in str(result)
    assert "mostly by 'turmoil'" in str(result)
    result.to_html(tmp_path / "report.html")
    assert "Columns behind the error bars" in (tmp_path / "report.html").read_text("utf-8")


def test_a_designed_experiment_gets_its_effects(bagwise_run, tmp_path):
    X = np.array(list(product([-1, 1], repeat=4)))
    y = np.random.default_rng(0).normal(0, np.exp(0.8 * X[:, 2:3]), (16, 5))
    pl.DataFrame(np.c_[X, y], [*"abcd", *(f"y{k}" for k in range(5))]).write_csv(
        data := tmp_path / "runs.csv"
    )
    report = tmp_path / "report.html"

    out = bagwise_run(
        "evaluate", data, "--repeats", "y*", "--property", "std", "--json", "--report", report
    ).out

    assert json.loads(out)["effects"]["c"]["p_value"] < 1e-3
    assert (
        "'c' changes the std beyond doubt, allowing for the 4 columns tested." in json.loads(out)["verdict"]
    )
    assert "Which columns matter" in report.read_text("utf-8")
