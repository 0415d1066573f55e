"""Embeddings, AnnData, survival, sites, nested bags and events in the commands."""

import json
from datetime import date, timedelta

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bagwise
from bagwise.io.tables.studies import large
from benchmarks.cohorts import patients


def slides(folder, ending, n=40):
    """Half of them have a few tiles that are high in column 2, at their left edge."""
    rng, places = np.random.default_rng(0), 256 * np.argwhere(np.ones((8, 8)))
    tiles, sick = rng.normal(size=(n, 64, 5)).astype("f4"), np.arange(n) % 2
    tiles[:, :6, 2] += 7 * sick[:, None]
    folder.mkdir()
    for k, features in enumerate(tiles):
        path = folder / f"s{k:02}{ending}"
        if ending == ".h5":
            with h5py.File(path, "w") as file:
                file.update(features=features[None], coords=places[None])
        else:
            np.save(path, features) if ending == ".npy" else np.savez(path, feats=features, coords=places)
    site = np.where(rng.random(n) < 0.9, sick, 1 - sick)
    times = rng.exponential(np.where(sick, 2, 30))
    labels = {
        "slide": [f"s{k:02}{ending}" for k in range(n)],
        "sick": sick == 1,
        "site": np.array(["north", "south"])[site],
    }
    pl.DataFrame(labels | {"months": times.clip(max=20), "died": 1 * (times < 20)}).write_csv(
        folder.parent / "labels.csv"
    )
    return folder, tiles, places


@pytest.mark.parametrize("ending", [".npy", ".npz", ".h5"])
def test_a_folder_of_embeddings_is_read_whole_or_scanned(ending, tmp_path, monkeypatch):
    folder, tiles, places = slides(tmp_path / "slides", ending, 6)
    bags, y = bagwise.read_bags(folder, target="sick", labels=tmp_path / "labels.csv")
    assert_array_equal(bags.points, tiles.reshape(-1, 5)[bags.rows])
    assert ending == ".npy" or (bags.coordinates == np.tile(places, (6, 1))[bags.rows]).all()
    monkeypatch.setattr(large, "MOST_BYTES", 1000)
    scanned, same = bagwise.read_bags(folder, target="sick", labels=tmp_path / "labels.csv")
    assert isinstance(scanned, bagwise.ScannedBags)
    assert_array_equal(same, y)
    assert_array_equal(np.sort(scanned.sample(64).points, axis=0), np.sort(bags.points, axis=0))


def test_pickles_and_files_of_several_matrices_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]), allow_pickle=True)
    np.savez(tmp_path / "two.npz", a=np.eye(2), b=np.eye(3))
    (tmp_path / "cut.h5").write_bytes(b"\x89HDF")
    for name, message in {
        "objects.npy": "pickled",
        "two.npz": "several matrices",
        "cut.h5": "cannot be read",
    }.items():
        with pytest.raises(ValueError, match=message):
            bagwise.read_rows(tmp_path / name)
    assert bagwise.read_rows(tmp_path / "two.npz", sheet="b")[0].shape == (3, 3)


def test_anndata_gives_the_same_bags_as_an_object_and_as_a_file(tmp_path):
    rng = np.random.default_rng(0)
    counts, donor = rng.poisson(1, (40, 3)).astype("f4"), np.arange(40) // 10
    obs = pd.DataFrame(
        {
            "donor": pd.Categorical.from_codes(donor, list("abcd")),
            "age": 30.0 + donor,
            "depth": counts.sum(axis=1),
        },
        np.arange(40).astype(str),
    )
    data = anndata.AnnData(
        sparse.csr_matrix(counts),
        obs,
        pd.DataFrame(index=["CD3", "CD4", "CD8"]),
        obsm={"X_pca": rng.normal(size=(40, 2))},
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(tmp_path / "cells.h5ad")
    for features, expected in ((None, counts), ("X_pca", data.obsm["X_pca"]), (["CD4"], counts[:, 1:2])):
        for bags, y in (
            bagwise.labeled_bags(data, "donor", "age", features),
            bagwise.read_bags(tmp_path / "cells.h5ad", "donor", "age", features=features),
        ):
            assert y.tolist() == [30, 31, 32, 33]
            assert_allclose(bags.points, expected[bags.rows])


@pytest.mark.slow
def test_a_cohort_goes_from_slides_to_populations_and_a_doubt_about_its_sites(bagwise_run, tmp_path):
    folder, tiles, _ = slides(tmp_path / "slides", ".h5")
    given, model = ["--labels", tmp_path / "labels.csv", "--target", "sick"], tmp_path / "model"
    bagwise_run("fit", folder, *given, "-o", model)

    found = bagwise_run(
        "explain", model, folder, *given, "--by", "population", "--figure", tmp_path / "p.pdf"
    )
    scores = bagwise_run(
        "explain", model, folder, "--keep", "spatial_x", "--figure", tmp_path / "h.png"
    ).table

    assert found.table.columns[1].startswith("share of 0: x2 > ")
    assert_allclose(found.table[:, 1], np.arange(40) % 2 * 6 / 64, atol=0.035)
    assert scores.top_k(60, by="score")["spatial_x"].max() == 0
    assert min((tmp_path / name).stat().st_size for name in ("p.pdf", "h.png")) > 5000
    np.save(tmp_path / "odd.npy", tiles[0] + 5)
    assert "1 of 1 bags are unlike" in bagwise_run("predict", model, tmp_path / "odd.npy").err
    pl.read_csv(tmp_path / "labels.csv").drop("months", "died").write_csv(tmp_path / "labels.csv")
    study = bagwise.read_study(folder, target="sick", labels=tmp_path / "labels.csv")
    result = bagwise.evaluate(bagwise.BagClassifier(effort="low"), study, folds=2).to_dict()
    assert result["confound"] == "site"
    assert result["other_splits"][0]["split"]["description"] == "2 folds of whole groups by 'site'"


@pytest.mark.slow
def test_survival_is_fitted_evaluated_and_predicted(bagwise_run, refusal, tmp_path):
    folder, model = slides(tmp_path / "slides", ".npy")[0], tmp_path / "model"
    given = [folder, "--labels", tmp_path / "labels.csv", "--target"]
    assert "--event" in refusal("fit", *given, "months,died", "-o", model)
    bagwise_run("fit", *given, "months", "--event", "died", "-o", model)

    table = bagwise_run("predict", model, folder, "--times", "6").table
    options = ["--event", "died", "--folds", 2, "--json", "--report", tmp_path / "report.html"]
    result = json.loads(bagwise_run("evaluate", *given, "months", *options).out)

    assert table["survival_6"][1::2].mean() < 0.3 < 0.6 < table["survival_6"][::2].mean()
    assert result["scores"]["model"]["c_index"]["value"] > 0.65
    assert result["scores"]["model"]["brier"]["value"] < result["scores"]["constant"]["brier"]["value"]
    assert result["confound"] == "sick"
    assert "Kaplan-Meier" in (tmp_path / "report.html").read_text("utf-8")


def test_nested_bags_are_remembered_by_the_model(bagwise_run, tmp_path):
    for seed in (0, 1):
        patients(seed, 40).to_csv(tmp_path / f"{seed}.csv", index=False)
    options = ["--bag", "patient", "--within", "sample", "--target", "sick", "--classify"]
    bagwise_run("fit", tmp_path / "0.csv", *options, "-o", tmp_path / "model")
    assert (
        bagwise_run("predict", tmp_path / "model", tmp_path / "1.csv").table["prediction"].to_list()
        == [0, 1] * 20
    )


def test_events_are_trained_at_one_cutoff_and_tested_at_the_next(bagwise_run, refusal, tmp_path):
    rng, start = np.random.default_rng(0), date(2024, 1, 1)
    who = np.arange(60).repeat(rng.integers(4, 80, 60))
    days = rng.integers(0, 200, len(who))
    pl.DataFrame(
        {
            "customer": who,
            "day": [start + timedelta(int(d)) for d in days],
            "value": rng.exponential(9, len(who)),
        }
    ).write_csv(data := tmp_path / "orders.csv")
    parts = (
        {
            "customer": range(60),
            "cutoff": start + timedelta(c),
            "orders": np.bincount(who, (days > c) & (days <= c + 60)),
        }
        for c in (60, 130)
    )
    pl.concat(map(pl.DataFrame, parts)).write_csv(tmp_path / "next.csv")
    given = [
        data,
        "--bag",
        "customer",
        "--labels",
        tmp_path / "next.csv",
        "--target",
        "orders",
        "--as-of",
        "cutoff",
    ]

    result = json.loads(bagwise_run("evaluate", *given, "--json").out)
    bagwise_run("fit", *given, "-o", model := tmp_path / "model")
    early = bagwise_run("predict", model, data, "--as-of", "2024-01-04")

    assert result["split"]["description"].startswith("1 period forward in 'cutoff'")
    assert result["scores"]["model"]["r2"]["value"] > 0.5
    assert early.table["customer"].to_list() == np.unique(who[days <= 3]).tolist()
    assert "later than the cutoff" in early.err
    assert bagwise_run("explain", model, data, "--as-of", "2024-01-04").table["score"].count() == np.sum(
        days <= 3
    )
    assert "cutoff" in refusal("predict", model, data)
