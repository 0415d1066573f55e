"""Models of format 1 read files as they were fitted, also once they have been saved again."""

import json
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import bagwise
from bagwise.cli import main
from tests.io.tables.format1.make import write_inputs

FOLDER = Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
BAGS = {"command_fcs": "tube", "command_hours": "bag", "python_seconds": "bag"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("inputs")):
        write_inputs()
    return folder


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("case", EXPECTED)
def test_the_command_predicts_what_it_did(inputs, tmp_path, case, saved_again):
    name, query = case.split()
    path, options = FOLDER / f"{name}.bagwise", ["--bag", BAGS[name]] if name in BAGS else []
    if saved_again:
        bagwise.save(bagwise.load(path), path := tmp_path / "again.bagwise")
        options += ["--labels", inputs / "tubes/labels.csv"] * (query == "tubes")

    main(list(map(str, ["predict", path, inputs / query, *options, "-o", tmp_path / "out.csv"])))

    assert_allclose(pl.read_csv(tmp_path / "out.csv")["prediction"], EXPECTED[case], rtol=1e-4)


@pytest.mark.parametrize("name", ["command_hours", "python_seconds"])
def test_python_gives_each_model_durations_in_its_own_unit(inputs, name):
    bags = bagwise.Bags.from_rows(pl.read_parquet(inputs / "waits.parquet").drop("y"), "bag")
    predictions = bagwise.load(FOLDER / f"{name}.bagwise").predict(bags)
    assert_allclose(predictions, EXPECTED[f"{name} waits.parquet"], rtol=1e-4)
