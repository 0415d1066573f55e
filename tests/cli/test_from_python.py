"""`read_bags`, `read_rows`, `read_study` and `evaluate` give what the commands do."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

import bagwise


def test_bags_and_their_verdict_are_those_of_the_command(plots, bagwise_run, tmp_path):
    said = json.loads(
        bagwise_run("evaluate", plots.points, *plots.options, "--group", "farm", "--folds", 2, "--json").out
    )
    bags, y = bagwise.read_bags(plots.points, "plot", "yield", plots.labels, group="farm")

    result = bagwise.evaluate(bagwise.BagRegressor(), bags, y, folds=2)

    assert result.to_dict()["scores"] == said["scores"]
    # Bags alone do not bring the other columns of the labels file.
    assert str(result).splitlines() == [line for line in said["verdict"] if "'kind'" not in line]


def test_rows_come_in_the_files_order_and_what_is_left_out_is_said(runs, caplog):
    X, y = bagwise.read_rows(runs.data, "strength", categorical="mix")
    expected = runs.table.drop_nulls()
    assert X.equals(expected["heat", "made", "mix"].cast({"made": pl.Datetime}))
    assert_array_equal(y, expected["strength"])
    assert "Skipped 2 rows without a label. Left out run (a row counter)." in caplog.text


def test_a_model_decides_how_new_rows_are_read(runs, tmp_path):
    runs.table.filter(mix="01")[:1].write_csv(tmp_path / "new.csv")
    X, y = bagwise.read_rows(tmp_path / "new.csv", model=bagwise.load(runs.model))
    assert (X.columns, X["mix"][0], y) == (["heat", "made", "mix"], "01", None)


def test_durations_mean_the_same_to_python_and_the_command(bagwise_run, refusal, tmp_path):
    hours = np.linspace(1, 10, 40)
    frame = pl.DataFrame({"bag": range(40), "wait": [timedelta(hours=h) for h in hours]})
    bagwise.save(
        bagwise.DistributionRidge().fit(bagwise.Bags.from_rows(frame, "bag"), hours), model := tmp_path / "m"
    )
    (data := tmp_path / "new.csv").write_text("bag,wait\n1,2:00\n2,5:00\n3,9:00\n")
    assert_allclose(
        bagwise_run("predict", model, data, "--bag", "bag").table["prediction"], [2, 5, 9], atol=0.1
    )
    data.write_text("bag,wait\n1,2\n")
    assert "line 2, column 'wait': '2' is not a duration" in refusal("predict", model, data, "--bag", "bag")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda path: bagwise.read_rows(path, "y"), ValueError, "line 2.*decimal='point' or decimal='comma'"),
        (lambda path: bagwise.read_rows(path, "y", decimal=","), ValueError, "decimal must be 'point' or"),
        (lambda path: bagwise.read_rows(path, "y", group="x"), TypeError, "read_study"),
        (lambda path: bagwise.read_rows(path, "y", targets="y"), TypeError, "no option 'targets'"),
        (lambda path: bagwise.read_bags(path, target="y", decimal="point"), ValueError, "give by="),
    ],
)
def test_errors_name_pythons_arguments(tmp_path, call, error, message):
    (tmp_path / "t.csv").write_text("x;y\n1.200;1\n3;2\n")
    with pytest.raises(error, match=message):
        call(tmp_path / "t.csv")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, patient = rng.normal(size=120), np.arange(120) % 12
    columns = {"x": x, "patient": patient, "y": x + rng.normal(size=120)}
    return pd.DataFrame(columns, index=rng.permutation(120))


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.copy, pl.from_pandas, np.asarray], ids=["pandas", "polars", "array"]
)
def test_any_regressor_is_scored_on_whole_groups_as_by_hand(table, convert):
    result = bagwise.evaluate(LinearRegression(), convert(table[["x"]]), table["y"], table["patient"])

    fold, errors = result.predictions["fold"].to_numpy(), []
    for k in set(fold):
        train, test = table[fold != k], table[fold == k]
        assert not set(train["patient"]) & set(test["patient"])
        errors += list(np.polyval(np.polyfit(train["x"], train["y"], 1), test["x"]) - test["y"])
    assert result.scores["model"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_a_subject_among_the_columns_brings_a_split_and_can_be_named(table):
    X, y = table[["x", "patient"]], table["y"]
    assert "evaluate with groups='patient'" in str(bagwise.evaluate(LinearRegression(), X, y))
    assert list(bagwise.evaluate(LinearRegression(), X, y, "patient").model.feature_names_in_) == ["x"]


def test_times_run_forward_and_the_page_is_written(table, tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=120)[::-1])
    result = bagwise.evaluate(LogisticRegression(), table[["x"]], table["y"] > 0, time=days)
    result.to_html(tmp_path / "report.html")
    assert result.predictions["row"].to_list() == list(range(80))
    assert result.predictions["fold"].is_sorted(descending=True)
    assert str(result).splitlines()[0] in (tmp_path / "report.html").read_text("utf-8")
