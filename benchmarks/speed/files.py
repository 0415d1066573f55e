"""Tables, model files and commands, each beside the plain way: python -m benchmarks.speed.files"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_allclose, assert_array_equal

import bagwise
from bagwise.io.tables.columns.kinds import read_column
from bagwise.io.tables.formats.reader import read_sheet
from benchmarks.timing import print_header, print_row, race

EXCEL = {"include_bom": True, "line_terminator": "\r\n"}
GERMAN = {"separator": ";", "decimal_comma": True}
read_csv, pandas_csv = partial(pl.read_csv, try_parse_dates=True), partial(pd.read_csv, parse_dates=["day"])
# The large size, the writer, and the readers of Polars and pandas, which are told the dialect.
FORMATS = {
    "csv": (10**6, pl.DataFrame.write_csv, read_csv, pandas_csv),
    "excel.csv": (10**6, partial(pl.DataFrame.write_csv, **EXCEL), read_csv, pandas_csv),
    "german.csv": (
        10**6,
        partial(pl.DataFrame.write_csv, **GERMAN),
        partial(read_csv, **GERMAN),
        partial(pandas_csv, sep=";", decimal=","),
    ),
    "csv.gz": (300_000, partial(pl.DataFrame.write_csv, compression="gzip"), read_csv, pandas_csv),
    "parquet": (10**6, pl.DataFrame.write_parquet, pl.read_parquet, pd.read_parquet),
    "jsonl": (100_000, pl.DataFrame.write_ndjson, pl.read_ndjson, partial(pd.read_json, lines=True)),
    "xlsx": (20_000, pl.DataFrame.write_excel, pl.read_excel, None),
}
START = "import bagwise, numpy as np, polars as pl; t = pl.read_csv('t.csv', try_parse_dates=True); "
BAGS = START + "b, y = bagwise.labeled_bags(t, 'bag', 'y'); "
COMMANDS = {
    "fit t.csv --bag bag --target y -o m": BAGS + "bagwise.save(bagwise.BagRegressor().fit(b, y), 'peer')",
    "predict m t.csv -o ours.csv": BAGS
    + "pl.DataFrame(bagwise.load('m').predict_table(b)).write_csv('peer.csv')",
    "explain m t.csv -o scores.csv": BAGS + "s = np.concatenate(bagwise.load('m').explain(b)); "
    "pl.DataFrame({'score': s[np.argsort(b.rows)]}).write_csv('peer_scores.csv')",
    # With --group, the dates do not bring a second, forward split.
    "evaluate t.csv --bag bag --target y --group bag --folds 2": BAGS
    + "import sklearn.model_selection as s; s.cross_val_predict(bagwise.BagRegressor(), b, y, cv=2)",
}


def make_table(n_rows, n_bags):
    rng = np.random.default_rng(n_rows)
    bag, level = rng.integers(n_bags, size=n_rows), rng.uniform(1, 2, n_bags)
    numbers = {f"x{j}": rng.normal(0, level[bag] if j == 0 else 50, n_rows).round(4) for j in range(6)}
    day = pl.Series(rng.integers(19_000, 20_000, n_rows)).cast(pl.Date)
    site = rng.choice(["north", "south", "east"], n_rows)
    return pl.DataFrame({"bag": bag, "day": day, "site": site, **numbers, "y": level[bag].round(4)})


def read_typed(path):
    sheet = read_sheet(path)
    return pl.DataFrame(read_column(sheet, name) for name in sheet.cells.columns)


def time_reading(folder):
    print_header("Format", "Rows", "bagwise, ms", "Polars, ms", "pandas, ms")
    for ending, (large, write, *peers) in FORMATS.items():
        for n_rows in (1000, large):
            table, path = make_table(n_rows, 100), folder / f"table.{ending}"
            write(table, path)
            seconds, results = race({read: partial(read, path) for read in (read_typed, *peers) if read})
            assert results[read_typed].equals(table.cast({"bag": pl.Float64, "day": pl.Datetime}))
            print_row(
                ending,
                f"{n_rows:,}",
                *(1000 * seconds[read] if read else "" for read in (read_typed, *peers)),
            )


def time_model_files(folder):
    print_header("Model", "Step", "bagwise", "joblib", "joblib, compress=1")
    table = make_table(10_000, 300)
    bags, y = bagwise.labeled_bags(table, "bag", "y")
    rows = table.drop("x0")
    for model, X in (
        (bagwise.BagRegressor().fit(bags, y), bags),
        (bagwise.MeanVarianceRegressor().fit(rows, table["x0"].abs()), rows),
    ):
        writers = (bagwise.save, joblib.dump, partial(joblib.dump, compress=1))
        paths, name = [folder / f"model{k}" for k in range(3)], type(model).__name__
        saving, _ = race(
            {path: partial(write, model, path) for write, path in zip(writers, paths, strict=True)}, 3
        )
        loading, loaded = race(
            {path: partial(joblib.load if k else bagwise.load, path) for k, path in enumerate(paths)}, 3
        )
        assert_array_equal(loaded[paths[0]].predict(X), model.predict(X))
        print_row(name, "save, ms", *(1000 * saving[path] for path in paths))
        print_row(name, "load, ms", *(1000 * loading[path] for path in paths))
        print_row(name, "size, MB", *(path.stat().st_size / 1e6 for path in paths))


def time_commands(folder, repeats):
    def python(*arguments):
        return partial(
            subprocess.run, [sys.executable, *arguments], cwd=folder, check=True, capture_output=True
        )

    print_header("Command", "Points", "bagwise, s", "Script, s")
    seconds, _ = race({"ours": python("-m", "bagwise", "fit", "--help"), "peer": python("-c", "pass")})
    print_row("--help (beside a bare Python)", "", *seconds.values())
    for n_rows, n_bags in ((3000, 100), (100_000, 300)):
        make_table(n_rows, n_bags).write_csv(folder / "t.csv")
        for command, script in COMMANDS.items():
            rivals = {"ours": python("-m", "bagwise", *command.split()), "peer": python("-c", script)}
            print_row(command.split()[0], f"{n_rows:,}", *race(rivals, repeats, warm=False)[0].values())
        for ours, peer, column in (("ours", "peer", "upper"), ("scores", "peer_scores", "score")):
            assert_allclose(
                *(pl.read_csv(folder / f"{name}.csv")[column] for name in (ours, peer)), atol=0.05
            )


def main(repeats=1):
    with TemporaryDirectory() as folder:
        time_reading(Path(folder))
        time_model_files(Path(folder))
        time_commands(Path(folder), repeats)


if __name__ == "__main__":
    main(repeats=3)
