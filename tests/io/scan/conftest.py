import threading
from http.server import ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest

from bagwise.io.scan import partitions, shards
from tests.io.scan.s3_server import Handler


@pytest.fixture
def small_parts(monkeypatch):
    """Partitions and shards so small that a few thousand points fill many, and large bags are dealt out."""
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 700)
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    monkeypatch.setattr(shards, "SHARD_BAGS", 7)


@pytest.fixture(scope="session")
def points():
    """Unsorted points of 40 bags, two of them very large, with weights, a category, gaps and a label."""
    rng = np.random.default_rng(0)
    sizes = np.append([1500, 1, 900], rng.integers(2, 90, 37))
    bag = rng.permutation(np.repeat(np.arange(40), sizes))
    spread, n = rng.uniform(1, 3, 40)[bag], len(bag)
    return pl.DataFrame(
        {
            "id": [f"site {i}" for i in bag],
            "x": rng.normal(0, spread),
            "z": pl.Series(np.where(rng.random(n) < 0.1, np.nan, rng.integers(0, 3, n))).fill_nan(None),
            "soil": pl.Series(rng.choice(["clay", "sand", "loam", ""], n)).replace("", None),
            "w": rng.integers(0, 4, n) + (sizes[bag] < 20),
            "y": spread,
        }
    )


@pytest.fixture
def write(tmp_path):
    """Write a frame as a folder of Parquet files."""

    def write(frame, n_files=3, name="points"):
        (folder := tmp_path / name).mkdir()
        for number, part in enumerate(frame.iter_slices(-(-frame.height // n_files))):
            part.write_parquet(folder / f"part-{number:03}.parquet", row_group_size=500)
        return folder

    return write


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """With the `environment` that leads to it, and to no other place."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root = tmp_path_factory.mktemp("s3")
        server.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bucket(s3_server, monkeypatch, points):
    """The URL and the folder of a bucket whose `points` lie in hive folders."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    folder = s3_server.root / f"bucket-{len(list(s3_server.root.iterdir()))}"
    for number, part in enumerate(points.iter_slices(1500)):
        part.write_parquet(folder / "points" / f"batch={number}" / "part 0.parquet", mkdir=True)
    (folder / "points" / "_SUCCESS").touch()
    return f"s3://{folder.name}", folder
