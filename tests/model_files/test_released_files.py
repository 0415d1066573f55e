"""Every release must open the files of every earlier one, whole, and answer as they did."""

import inspect
import json
import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator

import bagwise
from bagwise.io.models.formats import FORMAT
from bagwise.io.models.saved_types import HOMES, find_type
from tests.model_files import records

FOLDERS = sorted(Path(__file__).parent.glob("format*"))
FILES = [path for folder in FOLDERS for path in sorted(folder.glob("*.bagwise"))]
# Features are in single precision, which another processor rounds differently.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}


# These are row models on bags with a missing value, a category or a date, from release 0.1.0.
SPOILED = {
    "mean_variance_bags_mixed",
    "mean_variance_bags_weighted",
    "property_bags_weighted",
    "property_bags_codes",
    "property_bags_mixed",
    "property_of_bags",
}
pytestmark = pytest.mark.filterwarnings("ignore:This .* was fitted by bagwise 0.1.0")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def record_of(path):
    return json.loads(path.with_suffix(".json").read_text())


def header_of(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("model.json").decode()


def assert_same(actual, expected, where):
    """A later release may add keys, such as parameters or columns, but must keep those that there were."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{where} lacks {key!r}"
            assert_same(actual[key], value, f"{where}[{key!r}]")
    elif isinstance(expected, float):
        assert isinstance(actual, int | float), where
        assert_allclose(actual, expected, **TOLERANCE, err_msg=where)
    elif not isinstance(expected, list):
        assert actual == expected, where
    elif all(isinstance(value, float) for value in expected):
        assert np.shape(actual) == np.shape(expected), where
        assert_allclose(actual, expected, **TOLERANCE, err_msg=where)
    else:
        assert len(actual) == len(expected), where
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{position}]")


def assert_attribute(actual, expected, where):
    """An object's recorded fields are read by name, whatever its constructor takes by now."""
    if isinstance(expected, dict) and "class" in expected:
        assert type(actual).__name__ == expected["class"], where
        for name in expected.keys() - {"class"}:
            assert_attribute(getattr(actual, name), expected[name], f"{where}.{name}")
    else:
        assert_same(records.plain(actual), expected, where)


def assert_as_recorded(model, path):
    record, params = record_of(path), model.get_params()
    assert type(model) is getattr(bagwise, record["estimator"])
    for name, expected in record["params"].items():
        assert_attribute(params[name], expected, name)
    for name, expected in record["attributes"].items():
        assert_attribute(getattr(model, name), expected, name)
    queries = {name: records.read_query(path.parent, query) for name, query in record["queries"].items()}
    for call in record["calls"]:
        output = records.ask(model, call["method"], *queries[call["query"]], call["options"])
        assert_same(records.plain(output), call["output"], "{method}({query}, {options})".format(**call))


@each(FILES)
def test_a_committed_file_answers_as_it_did_when_it_was_written(path):
    assert_as_recorded(bagwise.load(path), path)


@each(FILES)
def test_only_a_spoiled_model_asks_for_a_refit_and_still_does_once_saved_again(path, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        bagwise.save(bagwise.load(path), tmp_path / "again.bagwise")
        bagwise.load(tmp_path / "again.bagwise")
    spoiled = path.parent.name == "format1" and path.stem in SPOILED
    assert [(w.filename, "fit it again" in str(w.message)) for w in caught] == [
        (__file__, True)
    ] * 2 * spoiled


@each(FILES)
def test_it_answers_the_same_once_saved_again(path, tmp_path):
    bagwise.save(bagwise.load(path), tmp_path / "again.bagwise")
    assert_as_recorded(bagwise.load(tmp_path / "again.bagwise"), path)


@each([path for path in FILES if record_of(path)["commands"]])
def test_the_command_line_writes_the_tables_that_it_did(path, tmp_path):
    for entry in record_of(path)["commands"]:
        table = records.run(path, entry["command"], tmp_path)
        assert_same(table, entry["output"], " ".join(entry["command"]))


@each([f / f"{name}.bagwise" for f in FOLDERS for name in json.loads((f / "expected.json").read_text())])
def test_a_basic_file_predicts_what_expected_json_says(path):
    outputs = json.loads((path.parent / "expected.json").read_text())[path.stem]["outputs"]
    model, (X, y) = bagwise.load(path), records.read_query(path.parent, record_of(path)["queries"]["main"])
    for method, expected in outputs.items():
        assert_same(records.plain(records.ask(model, method, X, y, {})), expected, method)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_files_of_a_format_name_all_of_its_types_and_roles(folder):
    headers = [header_of(path) for path in folder.glob("*.bagwise")]
    named = {name for header in headers for name in re.findall(r'"type": "(\w+)"', header)}
    assert named >= set(json.loads((folder / "fields.json").read_text()))
    roles = [json.loads(header)["roles"] for header in headers]
    used = {role for some in roles for role, value in some.items() if value}
    assert used >= {"bag", "by_file", "weight", "ids", "labels", "covariates"}


def test_every_estimator_has_a_file_of_the_present_format():
    public = (getattr(bagwise, name) for name in bagwise.__all__ if name[0].isupper())
    estimators = {value.__name__ for value in public if issubclass(value, BaseEstimator)}
    present = (path for path in FILES if path.parent.name == f"format{FORMAT}")
    assert {record_of(path)["estimator"] for path in present} == estimators


def test_every_type_of_the_present_format_still_takes_its_fields():
    recorded = json.loads((Path(__file__).parent / f"format{FORMAT}" / "fields.json").read_text())
    for name, fields in recorded.items():
        bound = inspect.signature(find_type(name)).bind(**dict.fromkeys(fields))
        assert set(bound.arguments) == set(fields)


def test_every_saved_type_and_field_is_in_a_file_of_the_present_format():
    """A type or a field that is added to the format needs a file too."""
    saved = {name: set() for name in HOMES}

    def note(entry):
        if "type" in entry and "fields" in entry:
            saved[entry["type"]] |= {"", *entry["fields"]}
        return entry

    for path in FILES:
        if path.parent.name == f"format{FORMAT}":
            json.loads(header_of(path), object_hook=note)
    for name, fields in saved.items():
        assert fields | {"device"} >= {"", *inspect.signature(find_type(name)).parameters}, name
