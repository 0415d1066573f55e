"""`predict` and `explain`, against the same model in Python."""

import io
import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bagwise
from bagwise.io.tables.formats.reader import read_sheet


def test_bag_predictions_are_those_of_the_model_in_python(plots, bagwise_run):
    table = bagwise_run("predict", plots.model, plots.points, "--interval", "0.8").table
    model, bags = bagwise.load(plots.model), bagwise.Bags.from_rows(plots.point_table, by="plot")
    assert table.columns == ["plot", "prediction", "std", "lower", "upper", "familiarity"]
    assert table["plot"].to_list() == sorted(plots.label_table["plot"])
    assert_allclose(table["prediction"], model.predict(bags), rtol=1e-5)
    assert_allclose(table["lower", "upper"], model.predict_interval(bags, 0.8), rtol=1e-5)
    assert np.corrcoef(table["prediction"], plots.label_table.sort("plot")["yield"])[0, 1] > 0.9


def test_row_predictions_are_exactly_those_of_the_model_in_python(runs, bagwise_run):
    result = bagwise_run("predict", runs.model, runs.data, "--above", "-1", "--keep", "strength")
    table, model = result.table, bagwise.load(runs.model)
    assert table.columns == [
        "run",
        "strength",
        "prediction",
        "std",
        "noise_std",
        "lower",
        "upper",
        "probability_above",
    ]
    assert result.out.splitlines()[8].startswith("0007,,")
    assert_array_equal(table["prediction"], model.predict(runs.table))
    assert_array_equal(table["noise_std"], model.predict_noise_std(runs.table))
    assert_array_equal(table["probability_above"], model.predict_exceedance(runs.table, -1))


def test_the_model_decides_each_columns_type_and_spelling(runs, bagwise_run, tmp_path):
    rows = runs.table.filter(mix="01")[:1].drop("strength")
    (heat, made), expected = rows["heat", "made"].row(0), bagwise.load(runs.model).predict(rows)
    text = f"Extra;MADE ;Mix;Heat\nx;{made:%d.%m.%Y};01;{str(heat).replace('.', ',')}\n"
    (tmp_path / "new.csv").write_bytes(text.encode("utf-16"))
    result = bagwise_run("predict", runs.model, tmp_path / "new.csv")
    assert_array_equal(result.table["prediction"], expected)
    assert not result.err


def test_unfamiliar_values_give_one_warning(runs, bagwise_run, tmp_path):
    runs.table.with_columns(mix=pl.lit("Coarse")).write_csv(tmp_path / "new.csv")
    assert re.fullmatch(
        r"warning: .*unseen categories.*'mix'.*\n",
        bagwise_run("predict", runs.model, tmp_path / "new.csv").err,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop("heat"), r"new.csv lacks 'heat', which .*model needs"),
        (
            lambda t: t.with_columns(heat=pl.lit("warm")),
            r"new.csv, line 2, column 'heat': 'warm'.*is not a number",
        ),
        (lambda t: t.with_columns(made=pl.lit(3)), r"new.csv, line 2, column 'made': '3'.*is not a date"),
    ],
)
def test_new_data_that_does_not_fit_leaves_the_earlier_output(runs, refusal, tmp_path, change, message):
    change(runs.table).write_csv(tmp_path / "new.csv")
    (tmp_path / "out.csv").write_text("earlier")
    assert re.search(
        message, refusal("predict", runs.model, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    )
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_kept_text_stays_text_in_a_workbook_and_clashes_with_nothing(runs, bagwise_run, tmp_path):
    runs.table.with_columns(prediction=pl.lit("=1+1")).write_csv(tmp_path / "new.csv")
    bagwise_run(
        "predict", runs.model, tmp_path / "new.csv", "--keep", "prediction", "-o", tmp_path / "out.xlsx"
    )
    cells = read_sheet(tmp_path / "out.xlsx").cells
    assert cells["run", "prediction_input"].row(7) == ("0007", "=1+1")
    assert cells["prediction"].dtype == pl.Float64


def test_classes_from_a_folder_of_fcs_files(plots, bagwise_run, tmp_path):
    flowio = pytest.importorskip("flowio")
    (folder := tmp_path / "tubes").mkdir()
    for (bag,), points in plots.point_table.partition_by("plot", as_dict=True).items():
        flowio.create_fcs(stream := io.BytesIO(), points["height"].to_list(), ["CD3"])
        (folder / f"{bag}.fcs").write_bytes(stream.getvalue())
    plots.label_table.write_csv(folder / "labels.csv")
    assert "BagClassifier" in bagwise_run("fit", folder, "--target", "kind", "-o", tmp_path / "model").out
    table = bagwise_run("predict", tmp_path / "model", folder, "--keep", "kind").table
    assert table.columns == [
        "plot",
        "kind",
        "prediction",
        "probability_even",
        "probability_rough",
        "familiarity",
    ]
    assert (table["kind"] == table["prediction"]).mean() > 0.8
    alone = bagwise_run("predict", tmp_path / "model", folder / "p0.fcs").table
    assert alone["plot"][0] == "p0"
    assert alone["probability_even"][0] == pytest.approx(
        table.filter(plot="p0")["probability_even"][0], abs=1e-4
    )


def test_weights_covariates_and_several_targets_are_remembered(plots, bagwise_run, refusal, tmp_path):
    points = plots.point_table.with_columns(w=pl.col("height").abs() + 1)
    labels = plots.label_table.with_columns(cost=-pl.col("yield"))
    points.write_csv(data := tmp_path / "points.csv")
    labels.write_csv(extra := tmp_path / "labels.csv")
    options = (
        "--bag",
        "plot",
        "--labels",
        extra,
        "--target",
        "yield,cost",
        "--weight",
        "w",
        "--covariates",
        "kind",
    )
    bagwise_run("fit", data, *options, "-o", tmp_path / "model")
    table = bagwise_run("predict", tmp_path / "model", data, "--labels", extra).table
    bags, _ = bagwise.labeled_bags(points, "plot", None, ["height", "soil", "kind"], "w", labels)
    assert_allclose(
        table["prediction_yield", "prediction_cost"],
        bagwise.load(tmp_path / "model").predict(bags),
        rtol=1e-4,
    )
    assert re.search("lacks 'kind'.*--labels", refusal("predict", tmp_path / "model", data))
    assert "no column 'w'" in refusal("predict", tmp_path / "model", plots.points, "--labels", extra)


def test_a_property_from_counts(bagwise_run, refusal, tmp_path):
    rng = np.random.default_rng(0)
    p = rng.uniform(0.5, 1, 300)
    yes = rng.binomial(20, p)
    pl.DataFrame({"p": p, "n_yes": yes, "n_no": 20 - yes}).write_csv(data := tmp_path / "votes.csv")
    bagwise_run("fit", data, "--counts", "n_*", "--property", "agreement", "-o", tmp_path / "model")
    table = bagwise_run("predict", tmp_path / "model", data).table
    assert table.columns == ["prediction"]
    assert np.abs(table["prediction"].to_numpy() - (p**2 + (1 - p) ** 2)).mean() < 0.03
    assert "has no --above" in refusal("predict", tmp_path / "model", data, "--above", "0.9")
    sure = bagwise_run("predict", tmp_path / "model", data, "--interval", "0.9").table
    assert ((sure["lower"] <= sure["prediction"]) & (sure["prediction"] <= sure["upper"])).all()


def test_a_model_that_python_fitted_on_arrays(plots, bagwise_run, refusal, tmp_path):
    bags = bagwise.Bags.from_rows(plots.point_table["height"].to_numpy()[:, None], plots.point_table["plot"])
    model = bagwise.DistributionRidge(bandwidth=1.0).fit(bags, plots.label_table.sort("plot")["yield"])
    bagwise.save(model, path := tmp_path / "model")
    plots.point_table.drop("soil").write_csv(data := tmp_path / "new.csv")
    assert_allclose(
        bagwise_run("predict", path, data, "--bag", "plot").table["prediction"], model.predict(bags)
    )
    assert bagwise_run("explain", path, data, "--bag", "plot", "--by", "column").table["share"].to_list() == [
        1
    ]
    assert "--bag" in refusal("predict", path, data)
    assert "1 columns without names" in refusal("predict", path, plots.points, "--bag", "plot")


def test_names_that_look_like_patterns_and_columns_of_lists(bagwise_run, tmp_path):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "^a$": rng.random(40),
            "*": rng.random(40),
            "v": rng.random((40, 2)).tolist(),
            "y[0]": rng.random(40),
        }
    )
    table.write_ndjson(data := tmp_path / "t.jsonl")
    bagwise_run("fit", data, "--target", "y[0]", "-o", tmp_path / "model")
    model = bagwise.load(tmp_path / "model")
    assert sorted(model.feature_names_in_) == ["*", "^a$", "v[0]", "v[1]"]
    assert_array_equal(
        bagwise_run("predict", tmp_path / "model", data).table["prediction"], model.predict(table)
    )


def test_point_scores_follow_the_files_rows_and_average_to_the_prediction(plots, bagwise_run, tmp_path):
    points = plots.point_table.sample(fraction=1, shuffle=True, seed=0)
    points.write_csv(data := tmp_path / "points.csv")
    scores = bagwise_run("explain", plots.model, data, "--keep", "height").table
    assert scores.columns == ["plot", "height", "point", "score"]
    assert scores["plot", "height"].equals(points["plot", "height"])
    assert np.corrcoef(scores["height"].abs(), scores["score"])[0, 1] > 0.5
    means = scores.group_by("plot").agg(pl.col("score").mean()).sort("plot")["score"]
    assert_allclose(means, bagwise_run("predict", plots.model, data).table["prediction"], rtol=1e-4)


def test_points_predictions_are_those_of_the_model_in_python(plots, bagwise_run):
    table = bagwise_run("explain", plots.model, plots.points, "--predictions").table
    bags, _ = bagwise.read_bags(plots.points, by="plot")
    expected = np.concatenate(bagwise.load(plots.model).predict_points(bags))
    assert_allclose(table["prediction"].to_numpy()[bags.rows], expected, rtol=1e-4, atol=1e-6)


def test_the_column_that_matters_has_the_largest_share(plots, runs, bagwise_run):
    of_rows = bagwise_run("explain", runs.model, runs.data).table
    of_bags = bagwise_run("explain", plots.model, plots.points, "--by", "column").table
    assert (of_rows["column"][0], of_bags["column"][0]) == ("heat", "height")
    assert min(of_rows["share"][0], of_bags["share"][0]) > 0.9
    assert of_rows["noise_share"][0] > 0.5


def test_what_was_passed_over_is_noted_before_the_result(bagwise_run, runs, tmp_path):
    (tmp_path / "new.csv").write_text(f"New runs\n\n{runs.table[:20].write_csv()}")

    said = bagwise_run("predict", runs.model, tmp_path / "new.csv", "-o", tmp_path / "out.csv").err

    assert said.index("above the header") < said.index("Wrote 20 rows")


def test_a_row_without_values_is_no_point_and_has_no_score(plots, bagwise_run, tmp_path):
    blank = plots.point_table.clear(1).with_columns(plot=pl.lit("p3"))
    pl.concat([blank, plots.point_table]).write_csv(tmp_path / "t.csv")
    found, expected = (
        bagwise_run("explain", plots.model, path).table for path in (tmp_path / "t.csv", plots.points)
    )
    assert found.row(0) == ("p3", 1, None)
    assert found["score"][1:].to_numpy() == pytest.approx(expected["score"].to_numpy())


def test_the_device_reaches_models_of_bags_and_no_others(plots, runs, bagwise_run, refusal, tmp_path):
    """PyTorch's name for its CPU stands in for a GPU."""
    pytest.importorskip("torch")
    on_tensors = bagwise_run("predict", plots.model, plots.points, "--device", "cpu:0").table["prediction"]
    usual = bagwise_run("predict", plots.model, plots.points).table["prediction"]
    assert 0 < (on_tensors - usual).abs().max() < 1e-2
    assert "runs on the CPU alone" in refusal("predict", runs.model, plots.points, "--device", "cpu:0")
