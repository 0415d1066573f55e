import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
import polars as pl
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_predict

import bagwise
from bagwise import Bags, BagSource, DistributionRidge, MeanEmbedding, labeled_bags
from bagwise.io.scan import bags as scan_module
from bagwise.io.scan import census, partitions, scan_bags, shards

pytestmark = pytest.mark.usefixtures("small_parts")
FEATURES = ["x", "z", "soil"]


def in_memory(points, weight=None):
    return labeled_bags(points, "id", "y", FEATURES, weight)


def means(bags):
    return np.add.reduceat(
        np.nan_to_num(bags.table().values) * bags.point_weights()[:, None], bags.offsets[:-1]
    )


def contents(bags):
    return [sorted(map(tuple, np.nan_to_num(bag, nan=-9).tolist())) for bag in bags]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_scan_holds_the_same_bags_as_memory(points, write, weight, n_jobs):
    expected, _ = in_memory(points, weight)

    scan = scan_bags(write(points), "id", FEATURES, weight, n_jobs=n_jobs)
    loaded = scan.load()

    assert isinstance(scan, BagSource)
    assert (scan.columns, scan.sampled, scan.id_names) == (expected.columns, expected.sampled, ("id",))
    for name in ("ids", "offsets", "points", "rows"):
        assert_array_equal(getattr(loaded, name), getattr(expected, name))
    assert_allclose(loaded.point_weights(), expected.point_weights())
    assert_allclose(scan.effective_sizes, expected.effective_sizes)
    assert_allclose(scan.summarise(means, n_jobs), means(expected), atol=1e-12)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 999), st.sampled_from([1, 7, 60, 1000]), st.sampled_from([None, "w"]), st.booleans())
def test_a_sample_is_that_of_memory_whatever_the_order_of_rows(points, seed, n_points, weight, discrete):
    features = FEATURES[discrete:]
    positions = np.random.default_rng(seed).integers(0, 40, 25).tolist() + [0]  # noqa: RUF005
    expected = labeled_bags(points, "id", None, features, weight)[0][positions].sample(n_points, seed)

    scan = scan_bags(points.sample(fraction=1, shuffle=True, seed=seed).lazy(), "id", features, weight)
    sample = scan[positions].sample(n_points, seed)

    assert_array_equal(sample.ids, expected.ids)
    assert contents(sample) == contents(expected)
    assert_allclose(means(sample), means(expected), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DistributionRidge", {"solver": "features", "n_components": 64, "outer_kernel": "exponential"}),
        ("DistributionRidge", {"solver": "exact", "bandwidth": 2.0}),
        ("BagRegressor", {}),
        ("MeanVarianceRegressor", {}),
    ],
)
def test_models_give_what_they_give_in_memory(points, write, name, settings):
    bags, y = in_memory(points, "w")
    scan = scan_bags(write(points), "id", FEATURES, "w")

    expected = getattr(bagwise, name)(**settings).fit(bags, y).predict(bags)

    assert_allclose(getattr(bagwise, name)(**settings).fit(scan, y).predict(scan), expected, atol=2e-3)


def test_scales_and_categories_do_not_come_from_the_first_partition(write):
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(30), 100)
    frame = pl.DataFrame(
        {"id": ids, "x": rng.normal(size=3000) * 10.0 ** (ids // 10), "k": (ids // 10).astype(str)}
    )

    model = MeanEmbedding(n_components=16).fit(scan_bags(write(frame), "id"))

    assert model.bandwidth_ == MeanEmbedding(n_components=16).fit(Bags.from_rows(frame, "id")).bandwidth_
    assert sorted(model.encoder_.columns[1].categories) == ["0", "1", "2"]


@pytest.mark.filterwarnings("ignore:.*bags far larger")
def test_subsets_keep_groups_and_covariates_through_cross_validation(points, write):
    (bags, y), scan = in_memory(points), scan_bags(write(points), "id", FEATURES)
    for source in (bags, scan):
        source.attach(groups=np.arange(40) // 4, covariates=pl.DataFrame({"rain": y**2}))
    model = DistributionRidge(solver="features", n_components=32, bandwidth=3.0)

    assert_allclose(
        cross_val_predict(model, scan, y, cv=2), cross_val_predict(model, bags, y, cv=2), atol=1e-3
    )
    assert_array_equal(scan[[5, 0]].sample(3).groups, [1, 0])
    assert scan.width == bags.width == 4


def test_indexing_iterating_and_blocks(points, write, monkeypatch):
    monkeypatch.setattr(scan_module, "_BLOCK_BYTES", 10_000)
    bags, scan = in_memory(points)[0], scan_bags(write(points), "id", FEATURES)

    assert_array_equal(scan[-1], bags[-1])
    assert contents(scan[::-1]) == contents(bags[::-1])
    assert_array_equal(np.concatenate([block.rows for block in scan.blocks()]), bags.rows)
    assert all(len(block) == 1 or len(block.points) <= 10_000 / 32 for block in scan.blocks())
    assert scan[scan.sizes > 100].keys["id"].to_list() == ["site 0", "site 2"]
    assert len(scan[:0].load()) == 0


def test_ids_of_several_columns_and_every_kind_of_feature(write):
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + rng.integers(0, 3, 2000)
    frame = pl.DataFrame(
        {
            "plot": pl.Series(rng.choice(["b", "a"], 2000), dtype=pl.Categorical),
            "day": days,
            "seen": days.astype("datetime64[ms]") + rng.integers(0, 10**7, 2000),
            "flag": rng.random(2000) < 0.5,
            "spectrum": [None] * 900 + rng.random((1100, 2)).tolist(),
            "empty": pl.Series([None] * 2000, dtype=pl.String),
        }
    )
    expected = Bags.from_rows(frame, ["plot", "day"])

    loaded = scan_bags(write(frame), ["plot", "day"]).load()

    assert loaded.ids.tolist() == expected.ids.tolist()
    assert loaded.columns == expected.columns
    assert_array_equal(loaded.points, expected.points)


def test_single_precision_is_kept(write):
    frame = pl.DataFrame({"id": [1, 2], "x": pl.Series([1, 2], dtype=pl.Float32), "k": ["a", "b"]})

    assert scan_bags(write(frame), "id").load().points.dtype == np.float32


def test_a_scan_can_be_sent_to_another_process(points, write):
    scan = scan_bags(write(points), "id", FEATURES)[5:9]
    before = scan.load().points

    assert_array_equal(pickle.loads(pickle.dumps(scan)).load().points, before)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("id", None, r"part-001.parquet, row 3, column 'id': the bag's id is missing"),
        ("x", np.inf, r"part-001.parquet, row 3, column 'x': the value is infinite"),
        ("w", -1, r"part-001.parquet, row 3, column 'w': a weight must be"),
        ("w", None, r"part-001.parquet, row 3, column 'w': a weight must be"),
    ],
)
def test_a_bad_cell_is_named_by_file_and_row(points, write, column, value, message):
    frame = points.head(400)
    frame = frame.with_columns(frame[column].clone().scatter(202, value))

    with pytest.raises(ValueError, match=message):
        scan_bags(write(frame, 2), "id", FEATURES, "w").sample(5)


@pytest.mark.parametrize("bag", ["site 0", "site 5"])
@pytest.mark.parametrize("use", [lambda scan: scan.sample(3), lambda scan: scan.summarise(means)])
def test_a_bag_without_weight_is_named(points, bag, use):
    frame = points.with_columns(w=pl.col("id") != bag)

    with pytest.raises(ValueError, match=f"Every weight in bag '{bag}' is zero"):
        use(scan_bags(frame.lazy(), "id", FEATURES, "w"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "ID"}, "no column 'ID' .the bag's id"),
        ({"by": []}, "Name the column"),
        ({"by": "id", "features": ["x", "soyl"]}, "Did you mean 'soil'"),
        ({"by": "id", "features": ["id"]}, "take it out of features"),
        ({"by": "id", "features": []}, "No column is left"),
        ({"by": "id", "weight": "soil"}, "'soil' must hold numbers"),
        ({"by": "id", "sampled": "yes"}, "sampled must be"),
    ],
)
def test_misuse_is_explained(points, arguments, message):
    with pytest.raises(ValueError, match=message):
        scan_bags(points.lazy(), **arguments).sample(1)


@pytest.mark.parametrize(
    "change", [pl.lit("site 7"), pl.lit("new"), pl.col("id").replace("site 3", "site 30")]
)
def test_files_that_change_after_the_scan_are_noticed(points, write, change):
    folder = write(points)
    scan, file = scan_bags(folder, "id", FEATURES), folder / "part-001.parquet"
    pl.read_parquet(file.read_bytes()).with_columns(id=change).write_parquet(file)

    with pytest.raises(ValueError, match="changed"):
        scan.load()


def test_work_that_cannot_fit_is_refused_before_any_point_is_read(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 2**20)
    monkeypatch.setattr(shards, "SHARD_BAGS", 2**13)
    monkeypatch.setattr(shards.Plan, "split", lambda *_: pytest.fail("Points were read."))
    scan = scan_bags(pl.LazyFrame({"id": np.arange(10**6), "x": 0.0}), "id")

    with pytest.raises(ValueError, match="solver='features'"):
        DistributionRidge(solver="exact").fit(scan, np.zeros(len(scan)))
    monkeypatch.setattr(shards.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 10**6}))
    with pytest.raises(OSError, match="Set TMPDIR"):
        scan.sample(1)
    monkeypatch.setattr(scan_module, "MOST_LOADED_BYTES", 10**6)
    with pytest.raises(ValueError, match=r"bags.blocks\(\)"):
        scan.load()


def test_a_column_of_ids_is_refused_as_a_category(points, monkeypatch):
    monkeypatch.setattr(census, "MOST_CATEGORIES", 1000)
    frame = points.with_columns(name=pl.col("x").cast(pl.String))

    with pytest.raises(ValueError, match="'name' has more than 1,000 different values"):
        scan_bags(frame.lazy(), "id")


@pytest.mark.parametrize("n_bags", [1, 50])
def test_memory_does_not_grow_with_the_points(monkeypatch, n_bags):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 20_000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 2**20)
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.random((500_000, 8))).with_columns(id=rng.integers(0, n_bags, 500_000))
    Bags.from_rows(frame.head(999), "id").sample(2)  # Compiling is not what is measured.

    tracemalloc.start()
    scan = scan_bags(frame.lazy(), "id", n_jobs=1)
    scan.sample(100), scan.summarise(means, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < frame.estimated_size() / 3


def held_in(folder, process=None):
    """The files of a folder that a process has open, with or without a name."""
    table = f"/proc/{(process or psutil.Process()).pid}/fd"
    links = [os.path.realpath(os.path.join(table, name)) for name in os.listdir(table)]
    return [link for link in links if link.startswith(str(folder))]


@pytest.mark.skipif(sys.platform != "linux", reason="looks at open files through /proc")
class TestTemporaryFiles:
    @pytest.fixture
    def scratch(self, tmp_path, monkeypatch):
        (folder := tmp_path / "scratch").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        return folder

    def test_they_go_with_the_block_or_the_last_subset(self, points, write, scratch):
        with scan_bags(folder := write(points), "id") as scan:
            scan.sample(2)
            assert len(held_in(scratch)) == 1
        assert not held_in(scratch)

        subset = scan_bags(folder, "id")[:5]
        subset.sample(2)
        assert len(held_in(scratch)) == 1
        del subset
        assert not held_in(scratch)
        assert not list(scratch.iterdir())

    @pytest.mark.parametrize("n_jobs", [1, 2])
    def test_they_go_after_a_failure(self, points, write, scratch, n_jobs):
        scan = scan_bags(
            write(pl.concat([points, points.head(1).with_columns(x=np.inf)])), "id", n_jobs=n_jobs
        )

        with pytest.raises(ValueError, match="infinite"):
            scan.sample(2)

        assert not held_in(scratch)
        assert not list(scratch.iterdir())

    @pytest.mark.slow
    @pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
    def test_they_go_after_ctrl_c_or_a_kill(self, points, write, scratch, stop):
        script = (
            "import signal, sys, time, bagwise\n"
            "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            "slow = lambda frame, *_: time.sleep(0.05) or frame\n"
            "scan = bagwise.scan_bags(sys.argv[1], 'id', prepare=slow, n_jobs=2)\n"
            "scan.sample(2), time.sleep(60)"
        )
        command, env = (
            [sys.executable, "-c", script, write(points, 10)],
            os.environ | {"TMPDIR": str(scratch)},
        )
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE) as child:
            while child.poll() is None and not held_in(scratch, child):
                time.sleep(0.02)
            child.send_signal(stop)
            errors = child.communicate()[1]

        assert child.returncode == -stop, errors
        assert not list(scratch.iterdir())
