import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import bagwise
from bagwise.io.models import file as model_file
from tests.model_files.make import METHODS, fitted, points


@pytest.fixture(scope="module")
def models():
    return fitted()


@pytest.fixture
def path(models, tmp_path):
    bagwise.save(models["bag_regressor"][0], tmp_path / "saved.bagwise")
    return tmp_path / "saved.bagwise"


def rewrite(path, change):
    """Edit a file as a program would, so that its checksums stay right."""
    with zipfile.ZipFile(path) as archive:
        header, blob = json.loads(archive.read("model.json")), bytearray(archive.read("arrays.bin"))
    change(header, blob)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps(header))
        archive.writestr("arrays.bin", blob)


def nodes(tree, kind):
    if isinstance(tree, dict) and tree.get("type") == kind:
        yield tree["fields"]
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child, kind)


def test_a_loaded_model_gives_exactly_what_the_saved_one_did(models, tmp_path):
    table = points(30, 5)[0]
    for name, (model, takes_bags) in models.items():
        X = bagwise.Bags.from_rows(table, by="bag") if takes_bags else table.drop("bag")
        bagwise.save(model, tmp_path / name)
        loaded = bagwise.load(tmp_path / name)
        assert loaded.get_params() == model.get_params()
        for method in (method for method in METHODS if hasattr(model, method)):
            assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X), f"{name}.{method}")
        if hasattr(model, "explain"):
            assert_array_equal(np.concatenate(loaded.explain(X)), np.concatenate(model.explain(X)))


def test_the_same_model_gives_the_same_bytes(path, tmp_path):
    bagwise.save(bagwise.load(path), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_settings_that_are_objects_survive(tmp_path):
    X, y = np.random.default_rng(0).random((60, 1)), np.random.default_rng(1).random(60)
    wanted = bagwise.properties.MeanPlusStd(-2.0)
    model = bagwise.PropertyRegressor(wanted, cv=KFold(3, shuffle=True, random_state=4)).fit(X, y)
    bagwise.save(model, tmp_path / "model")
    loaded = bagwise.load(tmp_path / "model")
    assert (loaded.property, loaded.cv.n_splits, loaded.cv.random_state) == (wanted, 3, 4)


@pytest.mark.parametrize(
    "settings", [{"property": lambda a, b: abs(a - b)}, {"estimator": LinearRegression()}]
)
def test_a_users_own_code_is_refused_with_a_pointer_to_joblib(path, settings):
    X, before = np.random.default_rng(0).random((60, 1)), path.read_bytes()
    model = bagwise.PropertyRegressor(**settings).fit(X, np.sin(99 * X[:, 0]))
    with pytest.raises(TypeError, match=rf"{next(iter(settings))} holds .*joblib\.dump"):
        bagwise.save(model, path)
    assert path.read_bytes() == before


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        bagwise.save(bagwise.BagRegressor(), tmp_path / "model")


def test_a_file_that_is_cut_short_or_has_a_wrong_byte_is_refused(path):
    whole = path.read_bytes()
    for place in np.linspace(100, len(whole) - 400, 12).astype(int):
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"saved\.bagwise is a damaged model file"):
                bagwise.load(path)


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2\n", pickle.dumps({"a": 1})], ids=["empty", "table", "pickle"]
)
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not a bagwise model file"):
        bagwise.load(path)


def set_child(value):
    def change(header, blob):
        trees = next(fields for fields in nodes(header, "TreeEnsemble"))
        offset = header["arrays"][trees["children"]["array"]]["offset"]
        blob[offset : offset + 4] = np.int32(value).tobytes()

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda header, _: header.update(format=99, written_by="bagwise 7.0"),
            "format 99, from bagwise 7.0.*upgrade",
        ),
        (
            lambda header, _: header["model"].update(type="os.system"),
            "'os.system', which bagwise .* does not have",
        ),
        (lambda header, _: header["arrays"][0].update(dtype="|O"), "damaged"),
        (lambda header, _: header["arrays"][-1].update(shape=[10**12]), "past the end"),
        (lambda header, _: header["model"]["fitted"].update(predict=1), "no fitted attribute 'predict'"),
        (lambda header, _: header["model"]["fitted"].pop("stacks_"), "damaged"),
        (lambda header, _: header.update(roles={"bag": [1]}), "damaged"),
        (set_child(10**9), "a child does not exist"),
        (set_child(0), "a child precedes its parent"),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        bagwise.load(path)


def test_an_oversized_file_is_refused_before_it_is_unpacked(path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_ARRAY_BYTES", 1000)
    with pytest.raises(ValueError, match="oversized"):
        bagwise.load(path)
