"""Wrote this folder. To run it, put release 0.1.0, with its dependencies, first on PYTHONPATH."""

import json
from contextlib import chdir
from datetime import time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import bagwise
from bagwise.cli import main
from tests.io.tables.files import fcs, xlsx


def write_inputs():
    """The tests write these again, and so the folder holds only the models and what they predicted."""
    k = np.arange(24)
    hours = 1 + k * 7 % 24 / 2
    waits = pl.DataFrame({"bag": k // 2, "wait": [timedelta(hours=h) for h in hours]})
    waits.with_columns(y=pl.Series(hours).reshape((-1, 2)).arr.sum()[k // 2]).write_parquet("waits.parquet")
    Path("clock.csv").write_text("bag,wait\n0,2:00\n1,5:30\n2,9:00\n")
    Path("tubes").mkdir()
    for n in range(10):
        channels = {
            "FL1:CD3": n + hours.astype("f4"),
            "FL2:CD4": np.cos(k * n, dtype="f4"),
            "Time": (k * n).astype("f4"),
        }
        Path(f"tubes/{n}.fcs").write_bytes(
            fcs(channels, {"$SPILLOVER": "2,FL1,FL2,1,0.5,0.2,1", "$TIMESTEP": 0.1})
        )
    pl.DataFrame({"tube": range(10), "y": np.arange(10) * 1.5}).write_csv("tubes/labels.csv")
    rows = [
        [
            43_000 + 9 * (n * 5 % 24),
            time(n * 7 % 24, 30),
            f"{n}%" if n % 2 else n / 100,
            ["NA", "EU", None][n % 3],
        ]
        for n in range(24)
    ]
    rows = [[*row, row[0] / 50 + row[1].hour / 4 + n / 5 + n % 3] for n, row in enumerate(rows)]
    page = [["date", "at", "share", "region", "y"], *rows]
    Path("book.xlsx").write_bytes(xlsx(page, merged=["D3:D4"], from_1904=True))


QUERIES = [
    ("command_hours", "waits.parquet"),
    ("command_hours", "clock.csv"),
    ("command_fcs", "tubes"),
    ("command_workbook", "book.xlsx"),
]


def make(folder):
    write_inputs()
    main(["fit", "waits.parquet", "--bag", "bag", "--target", "y", "-o", f"{folder}/command_hours.bagwise"])
    main(["fit", "tubes", "--target", "y", "-o", f"{folder}/command_fcs.bagwise"])
    main(["fit", "book.xlsx", "--target", "y", "-o", f"{folder}/command_workbook.bagwise"])
    bags, y = bagwise.labeled_bags(pl.read_parquet("waits.parquet"), "bag", "y")
    bagwise.save(model := bagwise.DistributionRidge().fit(bags, y), f"{folder}/python_seconds.bagwise")
    expected = {"python_seconds waits.parquet": model.predict(bags).tolist()}
    for name, query in QUERIES:
        main(["predict", f"{folder}/{name}.bagwise", query, "-o", "out.csv"])
        expected[f"{name} {query}"] = pl.read_csv("out.csv")["prediction"].to_list()
    (folder / "expected.json").write_text(json.dumps(expected, indent=0) + "\n")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        make(Path(__file__).resolve().parent)
