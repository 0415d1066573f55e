import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.spatial import cKDTree

from bagwise import DistributionRidge, MeanVarianceRegressor, PropertyRegressor, Repeats
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.io.scan import partitions, scan_rows


@pytest.fixture(autouse=True)
def several_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 9000)


def nearest(X, among):
    return cKDTree(among).query(X, 2)[0][:, 1]


@pytest.mark.parametrize("shape", ["line", "plane", "diagonal", "skewed"])
def test_sampled_rows_keep_their_nearest_neighbours(shape):
    u = np.random.default_rng(0).random((100_000, 2))
    X = {"line": u[:, :1], "plane": u, "diagonal": u[:, [0, 0, 0]], "skewed": np.exp(8 * u[:, :1])}[shape]
    frame = pl.DataFrame(X)

    sample = (
        scan_rows(frame.lazy()).sample(frame.columns, [], neighborhood="cell", n_rows=5000)[:, :-1].to_numpy()
    )

    # One row in 20, drawn uniformly, would keep one neighbour in 20.
    assert len(sample) == 5000
    assert np.mean(nearest(sample, sample) == nearest(sample, X)) > 0.75
    assert abs(np.mean(sample[:, 0] < np.median(X[:, 0])) - 0.5) < 0.12


@pytest.mark.parametrize(("by_name", "cell"), [(False, None), (False, "cell"), (True, "cell")])
def test_replicates_are_kept_whole(by_name, cell):
    rng = np.random.default_rng(0)
    site = rng.permutation(np.repeat(np.arange(10_000), 5))
    x = rng.random(10_000)[site] + by_name * rng.normal(0, 0.1, len(site))
    frame = pl.DataFrame({"site": site, "x": x, "kind": (site % 3).astype(str), "y": rng.random(len(site))})

    sample = scan_rows(frame.lazy()).sample(
        ["x", "kind"],
        ["y"],
        replicate="site" if by_name else None,
        neighborhood=cell,
        keep=["site"],
        n_rows=2000,
    )

    assert (sample["site"].value_counts()["count"] == 5).mean() > 0.97


def test_crowded_places_are_thinned_without_bias_and_never_left_out():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(100_000) < 0.5, 0.0, rng.random(100_000))
    frame = pl.DataFrame({"x": x, "setting": rng.integers(0, 4, len(x)), "y": np.arange(len(x)) < 30_000})
    rows = scan_rows(frame.lazy())

    few, mixed = (rows.sample([name], ["y"], neighborhood="cell", n_rows=4000) for name in ("setting", "x"))

    assert few["setting"].value_counts()["count"].to_list() == [1000] * 4
    assert abs(few["y"].mean() - 0.3) < 0.03
    assert 200 <= (mixed["x"] == 0).sum() <= 2000


def test_the_sample_depends_on_the_seed_and_not_on_the_partitions(points, write, monkeypatch):
    frame = pl.concat([points] * 4).with_columns(pl.col("x") + pl.row_index() / 1e6)

    def sample(data, seed):
        return scan_rows(data).sample(["x", "z", "soil"], ["y"], neighborhood="cell", n_rows=900, seed=seed)

    expected = sample(frame.lazy(), 0)
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 500)

    assert_frame_equal(sample(write(frame, 7), 0), expected)
    assert not sample(frame.lazy(), 1).equals(expected)


def test_a_small_table_is_used_whole_but_for_rows_without_a_label(points):
    rows = scan_rows(points.lazy())

    assert_frame_equal(rows.sample(["x"], ["z"]), points.select("x", "z").drop_nulls())
    assert_frame_equal(rows.preview(10**6), points)
    assert (len(rows), rows.preview(50, ["x"]).shape) == (points.height, (50, 1))


def test_a_rough_mean_is_not_mistaken_for_noise():
    rng = np.random.default_rng(0)
    x = rng.random(200_000)
    frame = pl.DataFrame({"x": x, "y": 10 * np.sin(4000 * x) + rng.normal(0, np.sqrt(1 + 3 * x))})

    model = scan_rows(frame.lazy()).fit(PropertyRegressor("variance"), "y", n_rows=4000)

    # Neighbours in a uniform sample of this size differ in their means by enough to add about 15.
    assert_allclose(model.predict(pl.DataFrame({"x": [1 / 3, 2 / 3]})), [2, 3], rtol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("group", [None, "batch"])
def test_intervals_hold_for_rows_outside_the_sampled_neighbourhoods(group):
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 200_000))
    y = 3 * np.sin(300 * a) * np.sin(300 * b) + rng.normal(0, 0.5, len(a))
    frame = pl.DataFrame({"a": a, "b": b, "batch": rng.integers(0, 50, len(a)), "y": y})

    model = scan_rows(frame.lazy()).fit(MeanVarianceRegressor(), "y", ["a", "b"], group=group, n_rows=4000)

    lower, upper = model.predict_interval(frame[:5000]).T
    assert np.mean((lower < y[:5000]) & (y[:5000] < upper)) == pytest.approx(0.9, abs=0.035)
    assert model.cv is None


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, kind = rng.integers(1, 20, 20_000) / 10, rng.choice(["a", "b"], 20_000)
    return pl.DataFrame({"row": np.arange(len(x)), "x": x, "kind": kind, "y": rng.normal(x, x)})


@pytest.fixture(scope="module")
def model(table):
    return scan_rows(table.lazy()).fit(PropertyRegressor("std"), "y", ["x", "kind"], n_rows=2000)


@pytest.mark.parametrize("name", [None, "out.parquet", "out.csv"])
def test_predictions_by_partition_are_those_of_the_whole_table(table, model, write, tmp_path, name):
    output = name and tmp_path / name

    result = scan_rows(write(table)).predict(model, output, keep=["row"])

    result = result if name is None else (pl.read_csv if "csv" in name else pl.read_parquet)(output)
    assert_frame_equal(result, table.select("row", prediction=model.predict(table)))


def test_roles_reach_the_model_and_other_outputs_can_be_asked_for(table):
    frame = table.head(300).with_columns(g=pl.col("row") % 7, w=1 + pl.col("row") % 2).drop("row")
    rows, X = scan_rows(frame.lazy()), frame["x", "kind"]
    expected = MeanVarianceRegressor().fit(X, frame["y"], sample_weight=frame["w"], groups=frame["g"])

    model = rows.fit(MeanVarianceRegressor(), "y", weight="w", group="g")
    result = rows.predict(model, outputs=lambda model, X: {"noise": model.predict_noise_std(X)})

    assert_allclose(result["noise"], expected.predict_noise_std(X))


def test_several_labels_a_row_and_features_that_are_lists():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"v": rng.random((3000, 2)).tolist(), "a": rng.normal(0, 2, 3000), "b": rng.normal(0, 2, 3000)}
    )
    rows = scan_rows(frame.lazy())

    model = rows.fit(PropertyRegressor("std"), ["a", "b"], labels=Repeats, n_rows=1000)

    assert rows.predict(model)["prediction"].mean() == pytest.approx(2, rel=0.1)


def test_unfamiliar_values_raise_one_warning(table, model):
    frame = table.with_columns(
        table["kind"].clone().scatter([5, 15_000], "c"), table["x"].clone().scatter(19_000, None)
    )

    with pytest.warns(
        UnfamiliarDataWarning, match=r"unseen categories.*'kind'; missing values.*'x'"
    ) as caught:
        scan_rows(frame.lazy()).predict(model)

    assert len(caught) == 1


def test_a_failure_midway_leaves_the_old_output(table, model, write, tmp_path):
    folder = write(table.with_columns(table["x"].clone().scatter(19_999, np.inf)), 2)
    (output := tmp_path / "out.parquet").write_text("old")

    with pytest.raises(ValueError, match=r"part-001.parquet, row 10000, column 'x': the value is infinite"):
        scan_rows(folder).predict(model, output)

    assert (output.read_text(), {path.name for path in tmp_path.iterdir()}) == (
        "old",
        {"points", "out.parquet"},
    )


def test_misuse_is_explained(table, model, write):
    rows = scan_rows(folder := write(table))
    of_bags = DistributionRidge().fit(np.random.default_rng(0).random((5, 3, 1)), np.arange(5))

    for name in ("part-000.parquet", "new.parquet"):
        with pytest.raises(ValueError, match="a part of the input"):
            rows.predict(model, folder / name)
    with pytest.raises(ValueError, match=r"no column 'kind' \(which the model was fitted on"):
        scan_rows(table.drop("kind")).predict(model)
    with pytest.raises(TypeError, match="pass it scan_bags"):
        rows.predict(of_bags)
    with pytest.raises(TypeError, match=r"Use rows\.fit"):
        model.predict(rows)
    with pytest.raises(ValueError, match="'y' has another role"):
        rows.fit(PropertyRegressor(), "y", ["x", "y"])
    with pytest.raises(ValueError, match="No row has a label"):
        scan_rows(table.with_columns(y=np.nan)).fit(PropertyRegressor(), "y")
    with pytest.raises(ValueError, match="n_rows must be"):
        rows.fit(PropertyRegressor(), "y", n_rows=0)
