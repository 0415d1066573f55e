"""Dask: its local threads, and a cluster of two worker processes on loopback."""

import _thread
import gc
import os
import pickle
import signal
import socket
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import bagwise
from bagwise import Bags, DistributionRidge, PropertyRegressor
from bagwise.data.encoder import UnfamiliarDataWarning
from bagwise.io.scan import cluster as cluster_module
from bagwise.io.scan import scan_bags, scan_labeled_bags, scan_rows

pytestmark = [pytest.mark.usefixtures("small_parts"), pytest.mark.xdist_group("cluster")]
ROLES = {"by": "id", "target": "y", "features": ["x", "z", "soil"], "weight": "w"}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def client(scratch):
    settings = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "local_directory": scratch}
    quiet = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with (
        LocalCluster(host="127.0.0.1", **settings, **quiet) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def ridge():
    return DistributionRidge(solver="features", n_components=64, outer_kernel="exponential")


@pytest.fixture(scope="module")
def expected(points):
    bags, y = bagwise.labeled_bags(points, **ROLES)
    return ridge().fit(bags, y).predict(bags)


def predictions(data, model=None, **settings):
    bags, y = scan_labeled_bags(data, **ROLES, **settings)
    with bags:
        return (model or ridge()).fit(bags, y).predict(bags)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_clean(client, scratch):
    """Whether the cluster holds no task, and its workers no file of a shuffle or of spilled data."""
    gc.collect()
    files = [Path(parent, name) for parent, _, names in os.walk(scratch) for name in names]
    return not client.cluster.scheduler.tasks and all(file.name.endswith("lock") for file in files)


def test_a_dask_frame_needs_no_cluster(points, expected):
    assert_allclose(predictions(dd.from_pandas(points.to_pandas(), 5)), expected, atol=1e-4)


def test_a_dask_frame_that_was_not_scanned_is_refused(points):
    with pytest.raises(TypeError, match="read it with scan_bags or scan_rows"):
        PropertyRegressor().fit(dd.from_pandas(points.to_pandas(), 2), points["y"])


def test_a_dask_frames_index_empty_partitions_and_wrong_types(points):
    frame = dd.from_pandas(points.to_pandas(), 6)
    frame = frame[frame.index.to_series() > 1500].set_index("id")
    frame = frame.map_partitions(lambda part: part.assign(w=part["w"] / 2), meta=frame._meta)
    kept = Bags.from_rows(points[1501:].with_columns(pl.col("w") / 2), "id")

    loaded = scan_bags(frame, "id").load()

    assert_array_equal(loaded.offsets, kept.offsets)
    assert_array_equal(np.sort(loaded.points, axis=0), np.sort(kept.points, axis=0))
    assert "id" not in [column.name for column in scan_bags(frame, "w").columns]


def test_files_on_a_cluster_give_the_local_predictions(points, write, client, scratch, expected):
    assert_allclose(predictions(write(points), scheduler=client.scheduler.address), expected, atol=1e-4)
    assert eventually(lambda: is_clean(client, scratch))


@pytest.mark.slow
def test_a_dask_frame_goes_to_the_default_client(points, write, client, scratch):
    bags, y = bagwise.labeled_bags(points, **ROLES)
    frame, workers = dd.read_parquet(write(points, 4)), set(client.run(os.getpid).values())

    with client.as_current():
        found = predictions(frame, bagwise.BagRegressor())
        places = scan_bags(frame, "id").summarise(lambda bags: np.full((len(bags), 1), float(os.getpid())))

    assert_allclose(found, bagwise.BagRegressor().fit(bags, y).predict(bags), atol=2e-3)
    assert set(places[bags.sizes < 100, 0]) <= workers
    assert eventually(lambda: is_clean(client, scratch))


def test_one_shard_is_enough(points, client):
    few = points.filter(id="site 5")

    loaded = scan_bags(dd.from_pandas(few.to_pandas(), 1), "id", scheduler=client).load()

    assert_array_equal(loaded.points, Bags.from_rows(few, "id").points)


def test_rows_on_a_cluster_give_the_local_sample_predictions_and_warning(points, write, client):
    folder, arguments = write(points), {"target": "x", "features": ["y", "soil"], "n_rows": 600}
    new = write(points.with_columns(points["soil"].clone().scatter(3000, "peat")), name="new")
    results = []

    for scheduler in (None, client):
        model = scan_rows(folder, scheduler=scheduler).fit(PropertyRegressor("std"), **arguments)
        with pytest.warns(UnfamiliarDataWarning, match="'soil'"):
            results.append(scan_rows(new, scheduler=scheduler).predict(model, keep=["id"]))

    assert_frame_equal(*results)


@pytest.mark.slow
def test_a_bad_cell_on_a_worker_is_named_and_leaves_nothing(points, write, client, scratch):
    folder = write(points.with_columns(points["x"].clone().scatter(points.height - 1, np.inf)))

    with pytest.raises(ValueError, match=r"part-002.parquet, row \d+, column 'x': the value is infinite"):
        predictions(folder, scheduler=client)

    assert eventually(lambda: is_clean(client, scratch))


@pytest.mark.slow
def test_ctrl_c_stops_the_workers_and_leaves_nothing(points, write, client, scratch, tmp_path):
    gate, reached = tmp_path / "gate", tmp_path / "reached"

    def prepare(frame, file, first_row):
        if gate.exists() and file.stem == "part-002":
            reached.touch()
            time.sleep(1)
        return frame

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    scan = scan_bags(write(points), "id", scheduler=client, prepare=prepare)
    gate.touch()
    threading.Thread(target=lambda: eventually(reached.exists) and _thread.interrupt_main()).start()

    with pytest.raises(KeyboardInterrupt), scan:
        scan.sample(3)

    signal.signal(signal.SIGINT, previous)
    assert eventually(lambda: is_clean(client, scratch))


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["shuffle", "summary"])
def test_predictions_survive_the_death_of_a_worker(points, write, client, scratch, tmp_path, expected, stage):
    armed, y = tmp_path / "armed", bagwise.labeled_bags(points, **ROLES)[1]

    def die_once():
        try:
            armed.unlink()
        except FileNotFoundError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    def prepare(frame, file, first_row):
        if stage == "shuffle" and file.stem == "part-002" and first_row:
            die_once()
        return frame

    client.wait_for_workers(2)
    before = set(client.run(os.getpid).values())
    with scan_bags(write(points), "id", ROLES["features"], "w", scheduler=client, prepare=prepare) as scan:
        summarise = scan.summarise
        scan.summarise = lambda summary, n_jobs: summarise(lambda bags: die_once() or summary(bags), n_jobs)
        armed.touch()
        found = ridge().fit(scan, y).predict(scan)

    assert not armed.exists()
    assert len(before & set(client.run(os.getpid).values())) == 1
    assert_allclose(found, expected, atol=1e-4)
    assert eventually(lambda: is_clean(client, scratch))


def test_an_address_without_a_scheduler_is_explained(points, write, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:  # Bound, so that it is nobody else's, but not listening.
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match=r"No Dask scheduler answers at tcp://127.0.0.1"):
            scan_bags(write(points), "id", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.slow
def test_a_total_and_its_set_functions_are_the_same_on_a_cluster(client):
    rng = np.random.default_rng(0)
    bag = rng.permutation(np.arange(60).repeat(rng.integers(5, 60, 60)))
    frame = pl.DataFrame({"id": bag, "x": rng.normal(size=len(bag)), "w": rng.integers(1, 4 + bag % 5)})
    y = np.bincount(bag, frame["w"] * np.abs(frame["x"].to_numpy()))
    held = Bags.from_rows(frame, "id", "w")
    expected = bagwise.BagRegressor(effort="low").fit(held, y)

    with scan_bags(dd.from_pandas(frame.to_pandas(), 4), "id", weight="w", scheduler=client) as bags:
        predicted = bagwise.BagRegressor(effort="low").fit(bags, y).predict(bags)

    assert expected.totals_.by_weight
    assert "mean of splines" in expected.members_
    assert_allclose(predicted, expected.predict(held), rtol=1e-3)


def test_workers_read_from_s3(bucket, s3_server, client, expected):
    client.run(lambda variables: os.environ.update(variables), s3_server.environment)
    assert_allclose(predictions(f"{bucket[0]}/points", scheduler=client), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("as_frame", [False, True])
def test_a_pickled_scan_connects_for_itself(points, write, client, scratch, expected, as_frame):
    data = dd.read_parquet(write(points)) if as_frame else write(points)
    bags, y = scan_labeled_bags(data, **ROLES, scheduler=client)
    with bags, pickle.loads(pickle.dumps(bags)) as copy:
        assert copy._store.parts.client not in (None, client)
        assert_allclose(ridge().fit(copy, y).predict(bags), expected, atol=1e-5)
    assert client.status == "running"
