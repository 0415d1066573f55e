from datetime import date, datetime, time

import pytest

import bagwise
from bagwise.io.tables.sheet import FileError
from tests.io.tables.files import xlsx


@pytest.fixture
def read(tmp_path):
    def columns(content):
        (tmp_path / "book.xlsx").write_bytes(content)
        return bagwise.read_rows(tmp_path / "book.xlsx", features="*")[0].to_dict(as_series=False)

    return columns


@pytest.mark.parametrize("error", ["#NAME?", "#SPILL!", "#CALC!", "#DIV/0!"])
def test_an_error_in_a_cell_is_a_missing_value_and_is_named(read, caplog, error):
    found = read(
        xlsx([["a", "b"], [1.5, "p"], [2.5, "q"], [3.5, "r"]], errors=[("A3", error), ("B4", error)])
    )
    assert found == {"a": [1.5, None, 3.5], "b": ["p", "q", None]}
    assert f"row 3, column 'a': read {error} as a missing value (2 such cells" in caplog.text


def test_a_merged_cell_holds_for_all_of_its_rows_and_columns(read):
    rows = [
        ["Loads"],
        ["site", "Readings"],
        [None, "a", "b"],
        ["N", 1.5, 2.5],
        [None, 3.5],
        ["S", 4.5, 5.5],
        [],
        ["Source: us"],
    ]
    found = read(xlsx(rows, merged=["A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A8:C8"]))
    assert found == {"a": [1.5, 3.5, 4.5], "b": [2.5, 3.5, 5.5], "site": ["N", "N", "S"]}


@pytest.mark.parametrize(("from_1904", "number"), [(False, 45_322), (True, 43_860)])
def test_day_numbers_count_from_the_workbooks_own_start(read, from_1904, number):
    found = read(
        xlsx([["date", "seen", "at"], [number, date(2024, 1, 31), time(6, 30)]], from_1904=from_1904)
    )
    assert found["date"] == found["seen"] == [datetime(2024, 1, 31)]
    assert found["at"][0].total_seconds() == 23_400


def test_day_numbers_of_both_systems_in_one_folder_are_refused(tmp_path):
    for from_1904 in (False, True):
        (tmp_path / f"{from_1904}.xlsx").write_bytes(
            xlsx([["date", "x"], [45_322, 0.5]], from_1904=from_1904)
        )
    with pytest.raises(FileError, match=r"row 2, column 'date'.*1904"):
        bagwise.read_rows(tmp_path)
