import polars as pl
import pytest

from bagwise import read_bags
from bagwise.io.tables.columns.kinds import read_column
from bagwise.io.tables.formats.folder import read_parts, stack, table_files
from bagwise.io.tables.formats.reader import read_sheet
from bagwise.io.tables.sheet import FileError


def sheets(folder, **files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return read_parts(folder, table_files(folder), read_sheet)


def test_tables_are_found_through_links_and_without_an_ending_but_only_once(tmp_path):
    (data := tmp_path / "data").mkdir()
    (other := tmp_path / "other").mkdir()
    pl.DataFrame({"x": [1]}).write_parquet(other / "000000_0")
    (data / "linked").symlink_to(other)
    (other / "loop").symlink_to(data)
    for name in ("a.csv", "~$a.xlsx", "notes.txt", "_SUCCESS", "figure.png"):
        (data / name).write_text("x")
    assert [file.name for file in table_files(data)] == ["a.csv", "000000_0"]


def test_a_bad_cell_is_named_by_its_own_file_and_line(tmp_path):
    parts = sheets(tmp_path, **{"a.csv": "x,y\n1,1\n2,2\n", "b.csv": "Y;X\n3;3\n4;four\n"})
    with pytest.raises(FileError, match=r"b\.csv, line 3, column 'x': 'four'"):
        read_column(stack(tmp_path, parts), "x")


def test_two_files_of_one_name_are_not_merged_into_a_bag(tmp_path):
    sheets(tmp_path, **{"sick/1.csv": "x,y\n1,1\n", "well/1.csv": "x,y\n2,2\n", "well/2.csv": "x,y\n3,3\n"})
    with pytest.raises(FileError, match="would both be bag '1'"):
        read_bags(tmp_path, "id")


def test_a_file_without_rows_is_noted_and_passed_over(tmp_path):
    pl.DataFrame(schema={"x": pl.Int64, "y": pl.Int64}).write_parquet(tmp_path / "c.parquet")
    sheet = stack(tmp_path, sheets(tmp_path, **{"a.csv": "x,y\n", "b.csv": "x,y\n3,4\n"}))

    assert sheet.cells.rows() == [("3", "4")]
    assert sheet.notes == [f"{tmp_path}: passed over 2 files without rows: 'a.csv', 'c.parquet'."]
