"""Data at an S3 URL gives what the same files give on disk."""

import sys

import polars as pl
import pytest
from numpy.testing import assert_array_equal

import bagwise
from bagwise import scan_bags, scan_labeled_bags
from bagwise.cli import main
from bagwise.io.tables.studies import large


@pytest.mark.parametrize("part", ["points", "points/", "points/*/*.parquet", "points/batch=1/part 0.parquet"])
def test_folders_patterns_and_files(bucket, part):
    remote, local = (scan_bags(f"{root}/{part}", "id").load() for root in bucket)
    assert remote.columns == local.columns
    assert_array_equal(remote.points, local.points)


def test_labels_may_lie_at_either_place(bucket, points):
    url, folder = bucket
    labels = points.select("id", z2=pl.col("y")).unique().sort("id")
    labels.write_csv(folder / "labels.csv")
    for data, file in (url, url), (url, folder), (folder, url):
        _, y = scan_labeled_bags(f"{data}/points", "id", "z2", labels=f"{file}/labels.csv")
        assert_array_equal(y, labels["z2"])
        _, y = bagwise.read_bags(f"{data}/points", "id", "z2", labels=f"{file}/labels.csv")
        assert_array_equal(y, labels["z2"])


@pytest.mark.parametrize("most_bytes", [0, large.MOST_BYTES])
def test_commands_take_a_url(bucket, tmp_path, monkeypatch, most_bytes):
    monkeypatch.setattr(large, "MOST_BYTES", most_bytes)
    url, folder = bucket
    bags, y = bagwise.read_bags(folder / "points", "id", "y", features=["x", "batch"])
    bagwise.save(bagwise.DistributionRidge().fit(bags, y), model := tmp_path / "model.bagwise")
    outputs = []
    for root in (url, folder):
        main(["predict", str(model), f"{root}/points", "--bag", "id", "-o", str(tmp_path / "out.csv")])
        outputs.append((tmp_path / "out.csv").read_text())
    assert outputs[0] == outputs[1]


def test_what_cannot_be_read_is_explained(bucket, monkeypatch, capsys):
    with pytest.raises(FileNotFoundError, match=f"no file or folder {bucket[0]}/pints"):
        scan_bags(f"{bucket[0]}/pints", "id")
    with pytest.raises(SystemExit):
        main(["evaluate", f"{bucket[0]}/pints.csv", "--target", "y"])
    assert f"{bucket[0]}/pints.csv: No such file" in capsys.readouterr().err
    with pytest.raises(ValueError, match="neither a local path nor an s3:// URL"):
        scan_bags("ftp://127.0.0.1/points", "id")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match="extra 's3'"):
        scan_bags(f"{bucket[0]}/points", "id")
