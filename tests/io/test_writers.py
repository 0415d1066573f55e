import errno
import tempfile
import zipfile

import numpy as np
import polars as pl
import pytest

from bagwise.io.atomic import atomic_write
from bagwise.io.tables.columns.kinds import read_column
from bagwise.io.tables.columns.text import read_ids
from bagwise.io.tables.formats.reader import read_sheet
from bagwise.io.tables.sheet import FileError
from bagwise.io.writers import write_table


@pytest.mark.parametrize("ending", ["csv", "CSV.gz", "tsv", "xlsx", "parquet", "jsonl", "json"])
def test_what_is_written_is_read_back(tmp_path, ending):
    table = pl.DataFrame(
        {"id": ["007", "1.10", "-12", "@ann", 'é, "x"'], "y": [0.1, 1e-12, None, -3.0, 0.125]}
    )
    write_table([table[:2], table[2:]], tmp_path / f"out.{ending}")
    sheet = read_sheet(tmp_path / f"out.{ending}")
    assert pl.DataFrame([read_ids(sheet, "id"), read_column(sheet, "y")]).equals(table)


def test_text_stays_text_in_a_workbook(tmp_path):
    text = ["=1+1", "{=SUM(A1)}", "https://example.org", "mailto:a@example.org", "1e5"]
    write_table([pl.DataFrame({"=name": text, "long": [2**60 + 1] * 5})], tmp_path / "out.xlsx")
    page = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<f" not in page
    assert "hyperlink" not in page
    assert read_sheet(tmp_path / "out.xlsx").cells.rows() == [(cell, str(2**60 + 1)) for cell in text]


def test_a_spreadsheet_runs_nothing_in_a_csv_file(tmp_path):
    formulas, harmless = (
        ["=1+1", "+cmd|x", "@SUM(A1)", "+A1", "-2+3", "-x", "@a+1"],
        ["-3", "-1e-5", "-", "a=b"],
    )
    for dtype in (pl.String, pl.Categorical):
        write_table([pl.Series("=a", formulas + harmless, dtype).to_frame()], tmp_path / "out.csv")
        assert (tmp_path / "out.csv").read_text().split() == [
            *(f"'{text}" for text in ["=a", *formulas]),
            *harmless,
        ]


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "xlsx", "parquet", "jsonl", "json"])
@pytest.mark.parametrize("n_parts", [1, 2])
def test_a_write_that_runs_out_of_room_says_where_and_leaves_nothing(tmp_path, monkeypatch, ending, n_parts):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (path := tmp_path / f"out.{ending}").write_text("earlier")
    parts = [pl.DataFrame({"x": np.random.default_rng(0).random(5000)})] * n_parts
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as caught:
            write_table(parts, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename in (str(path), str(tmp_path))) == (errno.EFBIG, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_table_too_long_for_a_worksheet_leaves_the_earlier_file(tmp_path):
    (tmp_path / "out.xlsx").write_text("earlier")
    with pytest.raises(FileError, match=r"out\.xlsx.*too large"):
        write_table([pl.DataFrame({"n": range(2**20)})], tmp_path / "out.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def interrupted():
        with atomic_write(tmp_path / "out") as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    (tmp_path / "out").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_replacing_a_file_keeps_its_permissions_and_its_links(tmp_path):
    (tmp_path / "real").write_text("earlier")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as stream:
        stream.write(b"later")
    assert (tmp_path / "real").read_text() == "later"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
