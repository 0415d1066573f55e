"""Parquet that is scanned gives what the same data gives in memory."""

import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from bagwise import read_bags, read_study
from bagwise.io.scan import ScannedBags
from bagwise.io.tables.studies import large


@pytest.fixture
def scanning(monkeypatch):
    monkeypatch.setattr(large, "MOST_BYTES", 0)


def in_parts(folder, table):
    folder.mkdir()
    for number, part in enumerate(table.sample(fraction=1, shuffle=True, seed=0).iter_slices(500)):
        part.write_parquet(folder / f"part-{number}.parquet")
    return folder


def in_files(folder, table):
    folder.mkdir()
    for (bag,), points in table.partition_by("plot", as_dict=True, include_key=False).items():
        points.write_parquet(folder / f"{bag}.parquet")
    return folder


def in_hive(folder, table):
    table.write_parquet(folder, partition_by="soil")
    return folder


@pytest.mark.parametrize("layout", [in_parts, in_files, in_hive])
def test_a_scanned_folder_is_read_and_predicted_as_in_memory(plots, bagwise_run, scanning, tmp_path, layout):
    table = plots.point_table.with_columns(pl.col("height").cast(str).str.replace(".", ",", literal=True))
    folder = layout(tmp_path / "points", table.rename({"height": "Height "}))
    plots.label_table.write_csv(folder / "labels.csv")
    bags, y = read_bags(folder, "plot", "yield", covariates="kind")
    assert isinstance(bags, ScannedBags)
    assert y.tolist() == plots.label_table.sort("plot")["yield"].to_list()
    assert sorted(bags[0][:, 0]) == sorted(plots.point_table.filter(plot="007")["height"])
    scanned, whole = (bagwise_run("predict", plots.model, data).table for data in (folder, plots.points))
    assert_frame_equal(scanned, whole, rel_tol=1e-4)


def test_a_fit_from_a_scan_agrees_with_the_fit_in_memory(plots, bagwise_run, scanning, tmp_path):
    folder = in_parts(
        tmp_path / "points", plots.point_table.join(plots.label_table["plot", "yield"], on="plot")
    )
    bagwise_run("fit", folder, "--bag", "plot", "--target", "yield", "-o", tmp_path / "model")
    scanned, whole = (
        bagwise_run("predict", model, plots.points).table for model in (tmp_path / "model", plots.model)
    )
    assert_allclose(scanned["prediction"], whole["prediction"], atol=0.05 * whole["prediction"].std())


def test_a_bad_cell_in_a_scan_is_named_by_its_file_and_row(plots, refusal, scanning, tmp_path):
    folder = in_parts(tmp_path / "points", plots.point_table.cast(pl.String))
    part = pl.read_parquet(last := folder / "part-2.parquet")
    part.with_columns(part["height"].scatter(6, "tall")).write_parquet(last)
    assert re.search(
        r"part-2.parquet, row 7, column 'height': 'tall'", refusal("predict", plots.model, folder)
    )


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_rows_are_fitted_from_a_sample_and_predicted_in_parts(runs, bagwise_run, scanning, tmp_path, ending):
    runs.table.write_parquet(data := tmp_path / "runs.parquet")
    bagwise_run("fit", data, *runs.options, "-o", tmp_path / "model")
    bagwise_run("predict", tmp_path / "model", data, "-o", out := tmp_path / f"out.{ending}")
    found = pl.read_csv(out) if ending == "csv" else pl.read_parquet(out)
    assert_allclose(found["prediction"], bagwise_run("predict", runs.model, runs.data).table["prediction"])


@pytest.mark.slow
def test_a_scheduler_gives_the_local_predictions(plots, runs, bagwise_run, refusal, tmp_path):
    distributed = pytest.importorskip("distributed")
    folder = in_parts(tmp_path / "points", plots.point_table)
    runs.table.with_columns(mix=pl.lit("Coarse")).write_parquet(rows := tmp_path / "runs.parquet")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        option = ("--scheduler", cluster.scheduler_address)
        bagwise_run("fit", folder, *plots.options, *option, "-o", tmp_path / "model")
        remote = bagwise_run("predict", tmp_path / "model", folder, *option).table
        assert "unseen categories" in bagwise_run("predict", runs.model, rows, *option).err
        assert "only Parquet" in refusal("predict", plots.model, plots.points, *option)
    local = bagwise_run("predict", plots.model, plots.points).table
    assert np.abs(remote["prediction"] - local["prediction"]).max() < 0.05 * local["prediction"].std()


def test_weights_groups_dates_and_reductions_of_a_scan_are_those_in_memory(plots, tmp_path, monkeypatch):
    table = plots.point_table.join(plots.label_table["plot", "farm"], on="plot").with_columns(
        w=pl.col("height").abs() + 1,
        lost=pl.col("height") ** 2,
        seen=pl.int_range(pl.len()).cast(pl.Date).cast(pl.String),
    )
    folder, found = in_parts(tmp_path / "points", table), []
    for limit in (2**30, 0):
        monkeypatch.setattr(large, "MOST_BYTES", limit)
        for validation in ({"group": ["farm"]}, {"time": "seen"}):
            data = read_study(folder, by="plot", target="lost", aggregate="median", weight="w", **validation)
            found.append([data.y, data.X.effective_sizes, data.times if data.groups is None else data.groups])
    assert_allclose(found[2:], found[:2])
