import csv
import gzip
import io
import json
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from bagwise.io.tables.columns.kinds import read_column
from bagwise.io.tables.columns.text import read_ids
from bagwise.io.tables.formats import reader
from bagwise.io.tables.formats.reader import read_sheet
from bagwise.io.tables.sheet import Dialect, FileError

CLEAN = """\
id,site,load,day,y
007,Zürich,1234.5,2024-01-02,1.5
1.1,"Lee, Upper",-17.25,2024-02-13,-2.25
1.10,Zürich,,2024-03-04,3.125
12,North,1.6,2024-03-25,4
"""
ROWS = list(csv.reader(io.StringIO(CLEAN)))
EXPECTED = {
    "id": ["007", "1.1", "1.10", "12"],
    "site": ["Zürich", "Lee, Upper", "Zürich", "North"],
    "load": [1234.5, -17.25, None, 1.6],
    "day": [datetime(2024, 1, 2), datetime(2024, 2, 13), datetime(2024, 3, 4), datetime(2024, 3, 25)],
    "y": [1.5, -2.25, 3.125, 4.0],
}
GERMAN = """\
id;site;load;day;y
007;Zürich;1.234,5;02.01.2024;1,5
1.1;Lee, Upper;-17,25;13.02.2024;-2,25
1.10;Zürich;#NV;04.03.2024;3,125
12;North;1,6;25.03.2024;4
"""


def joined(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def read(tmp_path, content, name="table.csv", **dialect):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sheet(path, Dialect(**dialect))


def values(sheet):
    found = {name: sheet.require(name, "test") for name in EXPECTED}
    return {k: (read_ids if k == "id" else read_column)(sheet, own).to_list() for k, own in found.items()}


def workbook(**pages):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "dd/mm/yyyy"}) as book:
        for title, rows in pages.items():
            page = book.add_worksheet(title)
            for number, row in enumerate(rows):
                page.write_row(number, 1, row)
    return stream.getvalue()


def parquet(frame):
    frame.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


TYPED = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]
RECORDS = [dict(zip(EXPECTED, row, strict=True)) for row in TYPED[1:]]
JSON_LINES = "\n".join(json.dumps(record, default=str) for record in RECORDS)
SAVED_AS = {
    "clean": CLEAN,
    "german": GERMAN,
    "german windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "bom": CLEAN.encode("utf-8-sig"),
    "excel unicode text": joined(ROWS, "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "pipes": joined(ROWS, "|"),
    "all quoted": joined(ROWS, quoting=csv.QUOTE_ALL),
    "spaces": CLEAN.replace(",", ", ").replace("Lee,  ", "Lee, "),
    "sep line": "sep=;\n" + joined(ROWS, ";"),
    "title": "Loads, by site\n\n" + CLEAN,
    "padded title": "Loads,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "group names": "Where,,What,,Result\n" + CLEAN,
    "repeated group names": "Where,Where,What,What,What\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n", 2) + "  \n,,,,\n",
    "header spelling": CLEAN.replace("id,site,load", "ID , Site,LOAD\xa0"),
    "columns reversed": joined(row[::-1] for row in ROWS),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the body only": CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"),
    "total and footnote": CLEAN + "Total,,1218.85,,6.375\n\nSource: our own survey\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "missing spelled out": CLEAN.replace(",,", ",n/a,"),
    "accountant": CLEAN.replace("1234.5", '"$1,234.50"')
    .replace("-17.25", "(17.25)")
    .replace("-2.25", "−2.25"),
    "one word in capitals": CLEAN.replace("12,North", "12, North ").replace("1.10,Zürich", "1.10,zürich."),
    "json lines": JSON_LINES,
    "json lines from python": JSON_LINES.replace("null", "NaN"),
    "json lines with a comment": f"// Loads\n{JSON_LINES}\n",
    "json array": json.dumps(RECORDS, default=str, indent=1),
    "parquet": parquet(pl.DataFrame(EXPECTED)),
    "xlsx": workbook(data=TYPED),
    "xlsx of text": workbook(data=ROWS),
    "xlsx with notes and a title": workbook(
        notes=[["Read me"], ["Some words"]], data=[[], ["Loads"], [], *TYPED]
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_values(tmp_path, form):
    assert values(read(tmp_path, SAVED_AS[form])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("1.5,7,2\n2.5,8,1\n", "line 1 holds values, not names"),
        ("a,b,a\n1,2,3\n", "2 columns called 'a'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: the header has 3 cells but this line has 2"),
        ("a,b,c\n1,2,3\n1,2,3\n4,5", "line 4: the header has 3 cells but this line has 2"),
        ("a,b,c\n1,2,3\noops\n6,7,8\n", "line 3: the header has 3 cells but this line has 1"),
        ("a,b,c\n1,2,3\n\n4,5,6,7\n1,2,3\n1,2,3\n", "line 4: the header has 3 cells but this line has 4"),
        ("a,b\n1,5,2\n2,5,3\n3,5,4\n", "line 2: the header has 2 cells but this line has 3"),
        ('a,b\n1,2\n3,"open\n4,5\n', "line 3: a quoted cell"),
        ('{"a": 1}\n\n{"a": 2,}\n', "line 3 is not valid JSON"),
        ('{"a": 1}\n{"a": [2]}\n{"a": {"b": 2}}', "line 2: 'a' is of another type"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
        (SAVED_AS["parquet"][:-20], "damaged Parquet"),
        (SAVED_AS["xlsx"][:-200], "cannot be read as a workbook"),
        (workbook(spring=TYPED, autumn=TYPED), "'spring', 'autumn'. Choose one with --sheet"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) + bytes(40), "not a table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    with pytest.raises(FileError, match=rf"table\.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("a,x\np,1\nq,2\nr,oops\ns,4\n", "line 4"),
        ('Title\n\na,x\n"two\nlines",1\nq,2\nr,oops\ns,4\n', "line 7"),
        ('a,x\n\n"two\nlines",1\n,\nq,2\nr,oops\ns,4\n', "line 7"),
        ("a,x\nname,kg\np,1\nq,2\nr,3\n", "line 2"),
        ('{"x": 1}\n\n{"x": "oops"}\n{"x": 2}\n', "line 3"),
        (
            workbook(data=[[], ["Title"], ["a", "x"], [], ["p", 1], ["q", "oops"], ["r", 3], ["s", 4]]),
            "row 6",
        ),
    ],
    ids=range(6),
)
def test_a_stray_word_is_an_error_that_gives_its_line(tmp_path, content, place):
    with pytest.raises(FileError, match=f"table.csv, {place}, column 'x': '(oops|kg)' is not a number"):
        read_column(read(tmp_path, content), "x")


def test_a_late_fraction_and_a_late_word_count_as_much_as_early_ones(tmp_path):
    start = "a,x\n" + "p,2\n" * 30_000
    assert read_column(read(tmp_path, start + "p,1.6\n"), "x")[-1] == 1.6
    with pytest.raises(FileError, match="line 30002"):
        read_column(read(tmp_path, start + "p,two\n"), "x")


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("Exported,2024-05-01\nBy,Ann\n\nbag,y\na,1\nb,2\nc,3\nd,4\ne,5\n", ["bag", "y"], 5),
        (",a,b\n0,x,y\n1,z,w\n", ["unnamed column 1", "a", "b"], 2),
        ("site,2019,2020\nx,1.5,2.5\ny,3.5,4.5\n", ["site", "2019", "2020"], 2),
        ("0,1,2\n0.5,0.1,0.7\n0.2,0.9,0.3\n", ["0", "1", "2"], 2),
        ("bag,class\na,sick\n\nb,well\nc,well\n", ["bag", "class"], 3),
        ("bag,y\na,\nb,1\nc,2\nd,\n", ["bag", "y"], 4),
        ("x\n1,5\n2\n3,25\n", ["x"], 3),
        ("mass, kg;y\n1,5;2\n2,5;3\n", ["mass, kg", "y"], 2),
        ("kind,y\ntotal,1\npart,2\ntotal,3\n", ["kind", "y"], 3),
        ('size,y\n5" pipe,1\n7" pipe,2\n', ["size", "y"], 2),
    ],
)
def test_the_header_is_found_and_no_row_of_data_is_lost(tmp_path, content, names, n_rows):
    cells = read(tmp_path, content).cells
    assert (cells.columns, cells.height) == (names, n_rows)


def test_what_is_passed_over_is_noted(tmp_path):
    notes = " ".join(read(tmp_path, "Loads\n" + SAVED_AS["total and footnote"]).notes)
    assert "1 row above the header" in notes
    assert "line 7: passed over a total" in notes


@pytest.mark.parametrize("stated", [None, "utf-8", "ascii"])
def test_text_that_cannot_be_decoded_is_refused_and_never_repaired(tmp_path, stated):
    cities = ["東京", "大阪", "名古屋", "札幌", "神戸", "広島"]
    content = joined([["city", "y"], *zip(cities, range(6), strict=True)]).encode("shift_jis")
    with pytest.raises(FileError, match=r"table\.csv is not text in .*--encoding"):
        read(tmp_path, content, encoding=stated)
    assert read(tmp_path, content, encoding="shift_jis").cells["city"].to_list() == cities


@pytest.mark.parametrize("after", ["", "\n2,b"], ids=["regular", "with a blank line"])
def test_a_very_long_cell_is_read(tmp_path, after):
    limit = csv.field_size_limit()
    assert len(read(tmp_path, f'x,text\n1,"{"a" * 200_000}"\n{after}').cells["text"][0]) == 200_000
    assert csv.field_size_limit() == limit


def test_a_stated_encoding_and_sheet_are_used(tmp_path):
    assert read(tmp_path, "город,y\nОмск,1\n".encode("cp1251"), encoding="cp1251").cells["город"][0] == "Омск"
    assert values(read(tmp_path, workbook(spring=TYPED[:3], autumn=TYPED), sheet="Autumn")) == EXPECTED


def test_numbers_among_text_in_a_workbook_keep_every_digit(tmp_path):
    sheet = read(tmp_path, workbook(data=[["a", "x"], ["p", 1.2345678912345e-7], ["q", "n.a."], ["r", 2]]))
    assert read_column(sheet, "x").to_list() == [1.2345678912345e-7, None, 2]


def test_nested_records_become_columns(tmp_path):
    sheet = read(tmp_path, '{"at": {"x": 1, "y": 2}, "v": [1, 2]}\n')
    assert sheet.cells.columns == ["at.x", "at.y", "v"]


@pytest.mark.parametrize("content", [CLEAN * 20, gzip.compress((CLEAN * 20).encode())], ids=["plain", "gzip"])
def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch, content):
    monkeypatch.setattr(reader, "MAX_BYTES", 1000)
    with pytest.raises(FileError, match="the limit"):
        read(tmp_path, content)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.text('ab é",;\t\n|', max_size=6), st.floats(allow_nan=False, allow_infinity=False)),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, encoding):
    rows = [(f"<{text}>", number) for text, number in rows]
    content = joined([("name", "x"), *rows], separator).encode(encoding)
    sheet = read(tmp_path_factory.getbasetemp(), content, decimal="point")
    assert list(zip(read_ids(sheet, "name"), read_column(sheet, "x"), strict=True)) == rows


def test_the_last_of_many_json_lines_counts_as_the_first_does(tmp_path):
    text = "\n".join(map(json.dumps, [*[{"a": 1, "c": None}] * 300, {"a": 1.6, "c": 2.5, "d": 7}]))
    assert read(tmp_path, text).cells.row(-1) == (1.6, 2.5, 7)


def test_lines_are_counted_alike_below_letters_of_several_bytes(tmp_path):
    sheet = read(tmp_path, "Größe über Köln ₂₀₂₄\n\ngröße,höhe\n1,2\n\n3,4\n5,x\n")

    assert read_column(sheet, "größe").to_list() == [1, 3, 5]
    with pytest.raises(FileError, match="line 7, column 'höhe'"):
        read_column(sheet, "höhe")
