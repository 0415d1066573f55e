"""From files and options to what an estimator is given."""

import re

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from bagwise import read_bags
from bagwise.cli.fit import prepare
from bagwise.io.tables.sheet import FileError
from bagwise.io.tables.studies.request import Request

BAGS = {"bag": "plot", "target": "yield"}


def content(data):
    table = data.X.table()
    return data.ids.to_series().to_list(), data.y.tolist(), data.X.sizes.tolist(), table.values.tolist()


def written(path, table, **options):
    path.parent.mkdir(exist_ok=True)
    (table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)).write_csv(path, **options)
    return path


@pytest.fixture(scope="module")
def clean(plots, loaded):
    return content(loaded(plots.points, labels=plots.labels, **BAGS))


def test_each_bag_gets_its_own_points_and_label(plots, clean):
    ids, y, sizes, values = clean
    assert dict(zip(ids, y, strict=True)) == dict(plots.label_table["plot", "yield"].rows())
    for bag, points in zip(ids, np.split(np.array(values), np.cumsum(sizes)[:-1]), strict=True):
        assert sorted(points[:, 0]) == sorted(plots.point_table.filter(plot=bag)["height"])


def test_the_order_and_spelling_of_a_file_do_not_matter(plots, loaded, clean, tmp_path):
    points = plots.point_table.sample(fraction=1, shuffle=True, seed=0)[:, ::-1].rename({"plot": " PLOT "})
    labels = plots.label_table.reverse().rename({"yield": "Yield"})
    written(tmp_path / "points.csv", points, separator=";", decimal_comma=True)
    labels.write_excel(tmp_path / "labels.xlsx")
    assert content(loaded(tmp_path / "points.csv", labels=tmp_path / "labels.xlsx", **BAGS)) == clean


def test_the_label_may_stand_beside_the_points_even_in_one_row_only(plots, loaded, clean, tmp_path):
    joined = plots.point_table.join(plots.label_table["plot", "yield"], on="plot")
    sparse = joined.with_columns(pl.when(pl.col("plot").is_first_distinct()).then("yield"))
    for table in (joined, sparse):
        assert content(loaded(written(tmp_path / "all.csv", table), **BAGS)) == clean


@pytest.mark.parametrize("naming", ["{}", "{}.csv", r"C:\data\{}.csv"])
@pytest.mark.parametrize("how", ["named", "found inside", "with --bag"])
def test_a_folder_with_a_file_per_bag(plots, loaded, clean, tmp_path, naming, how):
    for (bag,), points in plots.point_table.partition_by("plot", as_dict=True, include_key=False).items():
        written(tmp_path / f"{bag}.csv", points[:, ::-1] if bag == "007" else points)
    (tmp_path / "README.txt").write_text("Notes")
    (tmp_path / "._007.csv").write_bytes(b"\0\5")
    names = pl.Series("plot", map(naming.format, plots.label_table["plot"]))
    labels = written(tmp_path / "labels.csv", plots.label_table.with_columns(names))
    options = {
        "named": {"labels": labels},
        "found inside": {},
        "with --bag": {"labels": labels, "bag": "plot"},
    }
    assert content(loaded(tmp_path, target="yield", **options[how])) == clean


def test_a_folder_of_parts_of_one_table(plots, loaded, clean, tmp_path):
    written(tmp_path / "a.csv", plots.point_table[:500])
    plots.point_table[500:].write_parquet(tmp_path / "b.parquet")
    assert content(loaded(tmp_path, labels=plots.labels, **BAGS)) == clean
    written(tmp_path / "c.csv", plots.point_table[:5].drop("soil"))
    with pytest.raises(FileError, match=r"c\.csv lacks 'soil'"):
        loaded(tmp_path, labels=plots.labels, **BAGS)


def test_ids_of_several_columns_sort_as_numbers_and_match_across_formats(loaded, tmp_path):
    keys = {"county": [10, 9, 100] * 2, "year": [2020] * 3 + [2021] * 3}
    pl.DataFrame({**keys, "x": np.arange(6) / 7}).write_parquet(tmp_path / "points.parquet")
    pl.DataFrame({**keys, "y": range(6)}).cast(pl.Float64).write_excel(tmp_path / "labels.xlsx")
    data = loaded(tmp_path / "points.parquet", labels=tmp_path / "labels.xlsx", bag="county,year", target="y")
    assert data.ids.rows()[:3] == [(9, 2020), (9, 2021), (10, 2020)]
    assert data.y.tolist() == [1, 4, 0, 3, 2, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.with_columns(pl.col("plot").replace("007", "7")), "has the bag '007' where .* has '7'"),
        (lambda t: t.with_columns(pl.col("plot").replace("p3", "P3")), "has the bag 'p3' where .* has 'P3'"),
        (
            lambda t: (
                t.with_columns("x" + pl.col("plot").alias("plot"))
                .rename({"literal": "id"})
                .drop("plot")
                .rename({"id": "plot"})
            ),
            "No id in .*labels.csv",
        ),
        (
            lambda t: pl.concat([t, t[:1].with_columns(pl.lit(9.0).alias("yield"))]),
            "line 42: column 'yield' varies within bag '007'",
        ),
        (
            lambda t: t.with_columns(pl.col("plot").replace("p3", None)),
            "line 8, column 'plot': the bag's id is missing",
        ),
        (
            lambda t: t.with_columns(t["yield"].cast(str).scatter(4, "lost")),
            "line 6, column 'yield': 'lost' is not a number",
        ),
    ],
)
def test_labels_that_do_not_fit_the_bags_are_refused(plots, loaded, tmp_path, change, message):
    with pytest.raises(FileError, match=message):
        loaded(plots.points, labels=written(tmp_path / "labels.csv", change(plots.label_table)), **BAGS)


def test_bags_without_a_label_are_skipped_and_a_repeated_row_is_harmless(plots, loaded, tmp_path):
    table = plots.label_table.with_columns(plots.label_table["yield"].clone().scatter(1, None))
    labels = written(tmp_path / "labels.csv", pl.concat([table[1:], table[5:6]]))
    found = loaded(plots.points, labels=labels, group="farm", covariates="kind", **BAGS)
    assert found.origin.skipped["plot"].to_list() == ["007", "1.1"]
    expected = found.ids.join(table, on="plot", maintain_order="left")
    assert_array_equal(found.y, expected["yield"])
    assert_array_equal(found.groups, expected["farm"].rank("dense") - 1)
    assert_array_equal(found.X.covariates.values[:, 0], expected["kind"] == "rough")


@pytest.mark.parametrize("how", ["mean", "median", "min", "max", "sum"])
def test_a_varying_target_is_reduced_as_asked(plots, loaded, how):
    data = loaded(plots.points, bag="plot", target="height", aggregate=how)
    expected = [
        getattr(np, how)(plots.point_table.filter(plot=bag)["height"].to_numpy()) for bag in data.ids["plot"]
    ]
    assert data.y == pytest.approx(expected)


@pytest.mark.parametrize("most_bytes", [0, 1 << 30], ids=["scanned", "in memory"])
@pytest.mark.parametrize("how", ["mean", "median", "max"])
def test_a_weight_counts_as_that_many_points_in_the_target(loaded, tmp_path, monkeypatch, how, most_bytes):
    monkeypatch.setattr("bagwise.io.tables.studies.large.MOST_BYTES", most_bytes)
    rng = np.random.default_rng(0)
    (x, y), w = rng.random((2, 6, 20)), rng.integers(0, 4, (6, 20))
    table = {"b": np.arange(120) // 20, "x": x.ravel(), "y": y.ravel(), "w": w.ravel()}
    pl.DataFrame(table).write_parquet(tmp_path / "t.parquet")
    data = loaded(tmp_path / "t.parquet", bag="b", target="y", weight="w", aggregate=how)
    assert data.y == pytest.approx([getattr(np, how)(np.repeat(*bag)) for bag in zip(y, w, strict=True)])


@pytest.mark.parametrize("most_bytes", [0, 1 << 30], ids=["scanned", "in memory"])
@pytest.mark.parametrize(("option", "size"), [("sampled", 2), ("exact", 20)])
def test_the_user_says_whether_bags_are_samples(bagwise_run, tmp_path, monkeypatch, option, size, most_bytes):
    monkeypatch.setattr("bagwise.io.tables.studies.large.MOST_BYTES", most_bytes)
    (x, w), b = np.random.default_rng(0).random((2, 12 * size)), np.arange(12 * size) // size
    pl.DataFrame({"b": b, "x": x + b, "w": w, "y": b / 3}).write_parquet(data := tmp_path / "t.parquet")
    options = ("--bag", "b", "--target", "y", "--weight", "w", f"--{option}")

    said = bagwise_run("fit", data, *options, "-o", tmp_path / "model").out

    assert ("samples (" in said) == (option == "sampled")
    assert read_bags(data, model=tmp_path / "model")[0].sampled == (option == "sampled")


def test_point_weights_stay_with_their_points(loaded, tmp_path):
    table = {
        "b": [1, 2, 3, 4, 5] * 2,
        "x": np.arange(10) / 4,
        "w": [1] * 5 + [3] * 5,
        "y": [1, 2, 3, 4, 6] * 2,
    }
    bags = loaded(written(tmp_path / "t.csv", table), bag="b", target="y", weight="w").X
    assert_array_equal(bags.weights, np.where(bags.points[:, 0] < 1.25, 0.25, 0.75))
    with pytest.raises(FileError, match=r"line 2, column 'w': '-1'.*negative"):
        loaded(written(tmp_path / "t.csv", table | {"w": [-1] + [1] * 9}), bag="b", target="y", weight="w")


def test_rows_in_another_order_give_the_same_data(runs, loaded, tmp_path):
    shuffled = written(tmp_path / "t.csv", runs.table.sample(fraction=1, shuffle=True, seed=1)[:, ::-1])
    first, second = (loaded(path, target="strength", categorical="mix") for path in (runs.data, shuffled))
    assert first.X.equals(second.X)
    assert first.ids.equals(second.ids)
    assert_array_equal(first.y, second.y)


def test_repeats_keep_the_order_of_their_names_and_their_gaps(loaded, tmp_path):
    table = {"z10": [3.0] * 6, "x": np.arange(6) / 4, "z2": [2, None] * 3, "z1": [1.0] * 6}
    y = loaded(written(tmp_path / "t.csv", table), repeats="z*").y
    assert y.labels.tolist() == [1, 2, 3, 1, 3] * 3


def test_labellers_agree_whatever_their_letter_case(loaded, tmp_path):
    table = {"x": np.arange(6) / 4, "ann": ["Cat", "Dog"] * 3, "bo": ["cat", "dog"] * 3}
    y = loaded(written(tmp_path / "t.csv", table), repeats="ann,bo", property="agreement").y
    assert y.labels.tolist() == ["Cat", "Cat", "Dog", "Dog"] * 3


def test_ids_and_counters_are_no_features_but_measurements_are(loaded, tmp_path):
    rng, n = np.random.default_rng(0), 60
    table = {
        "": np.arange(n) * 3,
        "sample": rng.permutation(np.delete(np.arange(1001, 1003 + n), [5, 9])),
        "PatientID": rng.choice(10**6, n, replace=False),
        "code": [f"k{k}" for k in range(n)],
        "unit": ["kg"] * n,
        "blank": [None] * n,
        "shop_id": rng.integers(0, 4, n),
        "price": rng.choice(10**6, n, replace=False),
        "NO": rng.random(n),
        "day": np.arange(n),
        "when": [f"2024-01-01T10:{k:02}:00" for k in range(n)],
        "y": rng.random(n),
    }
    choice = loaded(written(tmp_path / "t.csv", table), target="y").origin
    assert choice.features == {
        "day": "number",
        "NO": "number",
        "price": "number",
        "shop_id": "category",
        "when": "date",
    }
    assert choice.left_out == {
        "unnamed column 1": "a unique id",
        "sample": "a row counter",
        "PatientID": "a unique id",
        "code": "a unique id",
        "unit": "the same in every row",
        "blank": "empty",
    }
    assert loaded(tmp_path / "t.csv", target="y", features="sample").X.columns == ["sample"]


ROWS, TWICE, TENS = np.arange(60), np.arange(120) % 60, np.arange(600) // 10


@pytest.mark.parametrize(
    ("form", "ids", "items", "is_id"),
    [
        *(
            (form, ROWS, ROWS, True)
            for form in ("2021-{:04}", "#{}", "1{:02}/22", "1{:02}-ABC-7", "Lot {}, 4")
        ),
        ("S{}", np.arange(6).clip(1), np.arange(6), True),
        ("S{}", ROWS % 48, ROWS, True),
        ("S{}", ROWS.clip(max=40), ROWS, True),
        ("S{}", TWICE, TWICE, True),
        ("{}", TWICE, TWICE, True),
        ("S{}", TWICE, np.arange(120), False),
        ("{}", TWICE, np.arange(120), False),
        ("S{}", TWICE // 6, TWICE // 6 % 2, False),
    ],
)
def test_text_that_does_not_come_again_is_an_id_whatever_its_spelling(
    loaded, tmp_path, form, ids, items, is_id
):
    x, y = np.random.default_rng(0).random((2, 120))[:, items]
    table = {"": range(len(ids)), "sample": list(map(form.format, ids)), "x": x, "y": y}
    assert ("sample" not in loaded(written(tmp_path / "t.csv", table), target="y").X.columns) == is_id


def test_text_that_no_two_bags_share_is_an_id_in_either_file(loaded, tmp_path):
    names = {"name": TENS.clip(1), "tube": np.arange(600) // 5, "site": TENS % 6, "part": np.arange(600) % 10}
    table = {name: [f"{name}{k}" for k in values] for name, values in names.items()}
    points = written(tmp_path / "t.csv", table | {"b": TENS})
    labels = written(
        tmp_path / "y.csv", {"b": ROWS, "y": ROWS / 7, "age": ROWS, "case": [f"7-{k}" for k in ROWS]}
    )
    options = {"bag": "b", "target": "y", "labels": labels}

    choice = loaded(points, covariates="*e", **options).origin

    assert (list(choice.features), choice.covariates) == (["part", "site"], ["age"])
    assert loaded(points, covariates="case", **options).origin.covariates == ["case"]


def test_a_counter_is_a_measurement_where_it_is_the_only_column(loaded, tmp_path):
    assert loaded(
        written(tmp_path / "t.csv", {"x": range(9), "y": np.arange(9) / 2}), target="y"
    ).X.columns == ["x"]


def test_other_names_for_bags_and_counters_within_them_are_no_features(plots, loaded, tmp_path):
    table = plots.point_table.with_columns(
        name="Plot " + pl.col("plot"),
        number=pl.col("plot").rank("dense"),
        pixel=pl.int_range(pl.len()).over("plot"),
        hour=pl.int_range(pl.len()).over("plot"),
        area=pl.col("height").first().over("plot"),
    )
    choice = loaded(written(tmp_path / "t.csv", table), labels=plots.labels, **BAGS).origin
    assert list(choice.features) == ["area", "height", "hour", "soil"]
    assert choice.left_out["name"] == choice.left_out["number"] == "another name for the bag"
    assert choice.left_out["pixel"] == "a counter within each bag"


def test_fit_says_what_it_read(plots, runs):
    assert re.search(r"Read 1,3\d\d rows from .*points.csv: 40 bags of 30 to 38 points", plots.said)
    assert re.search(r"bag +plot\n +target +yield\n +numbers +height\n +categories +soil\n", plots.said)
    assert "Skipped 2 rows without a label" in runs.said
    assert re.search(r"dates +made\n +left out +run \(a row counter\)", runs.said)


@pytest.mark.parametrize(("n_rows", "n_remarks"), [(150, 4), (20_000, 30)])
def test_a_few_remarks_are_no_feature(loaded, tmp_path, n_rows, n_remarks):
    x = np.random.default_rng(0).random(n_rows)
    rows = range(1, 3 * n_remarks, 3)
    empty = pl.Series([None] * n_rows, dtype=pl.String)
    remarks = empty.clone().scatter(rows, [f"call back {row}" for row in rows])
    flags = empty.clone().scatter(rows, "late")
    pl.DataFrame({"x": x, "y": 2 * x, "comment": remarks, "flag": flags}).write_csv(tmp_path / "t.csv")

    found = loaded(tmp_path / "t.csv", target="y")

    assert found.X.columns == ["flag", "x"]
    assert list(found.origin.left_out) == ["comment"]


def test_labels_may_lie_on_another_sheet_of_the_workbook(loaded, plots, tmp_path, caplog):
    with xlsxwriter.Workbook(book := tmp_path / "book.xlsx") as pages:
        plots.label_table.write_excel(pages, "Yields")
        plots.point_table.write_excel(pages, "Heights")
    expected = loaded(plots.points, labels=plots.labels, **BAGS)

    found = loaded(book, labels_sheet="yields", **BAGS)

    assert found.ids.equals(expected.ids)
    assert_array_equal(found.y, expected.y)
    assert "read the sheet 'Heights', not 'Yields'" in caplog.text
    with pytest.raises(FileError, match=r"no column 'yield'.*labels_sheet="):
        loaded(book, **BAGS)


@pytest.mark.parametrize(("n_values", "is_noted"), [(2, True), (4, True), (20, False)])
def test_labels_that_may_be_codes_are_noted(plots, tmp_path, capsys, n_values, is_noted):
    plots.label_table.with_columns(diet=np.arange(40) % n_values).write_csv(tmp_path / "labels.csv")

    prepare(Request(data=plots.points, labels=tmp_path / "labels.csv", bag=["plot"], target=["diet"]))

    assert ("--classify" in capsys.readouterr().err) == is_noted


@pytest.mark.parametrize("most_bytes", [0, 1 << 30], ids=["scanned", "in memory"])
def test_bags_may_be_folders_of_one_file_each(bagwise_run, plots, tmp_path, monkeypatch, most_bytes):
    monkeypatch.setattr("bagwise.io.tables.studies.large.MOST_BYTES", most_bytes)
    for (plot,), points in plots.point_table.group_by("plot"):
        (folder := tmp_path / "plots" / plot).mkdir(parents=True)
        points.drop("plot").write_parquet(folder / "points.parquet")

    found = bagwise_run("predict", plots.model, tmp_path / "plots").table.sort("plot")

    expected = bagwise_run("predict", plots.model, plots.points).table.sort("plot")
    assert_array_equal(found["plot"], expected["plot"])
    np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=1e-4)


@pytest.mark.parametrize(
    "ids", [["1.2.0", "1.2", "1.2.10", "1.20", "1.2.1"], ["12E3", "120E2", "12000", "12e3", "1E4"]]
)
def test_ids_that_could_pass_for_numbers_or_dates_stay_distinct(tmp_path, ids):
    points = written(tmp_path / "t.csv", {"id": ids * 2, "x": np.arange(10) / 4})
    bags, y = read_bags(points, "id", "y", written(tmp_path / "y.csv", {"id": ids, "y": range(5)}))
    assert dict(zip(bags.ids, y, strict=True)) == dict(zip(ids, range(5), strict=True))
