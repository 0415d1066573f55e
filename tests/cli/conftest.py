import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from bagwise import read_study
from bagwise.cli import main
from bagwise.evaluation.training import for_fitting


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def table(self):
        return pl.read_csv(self.out.encode(), infer_schema_length=None)


def _run(*arguments):
    out, err, status = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


@pytest.fixture(scope="session")
def bagwise_run():
    """Runs a command that must succeed."""

    def run(*arguments):
        result = _run(*arguments)
        assert result.status == 0, result.err
        return result

    return run


@pytest.fixture(scope="session")
def refusal():
    """Runs a command that must fail with one line and no traceback, and returns the line."""

    def run(*arguments):
        result = _run(*arguments)
        errors = [line for line in result.err.splitlines() if not line.startswith("note: ")]
        assert result.status != 0
        assert len(errors) == 1, result.err
        assert "unexpected" not in errors[0]
        return errors[0]

    return run


@pytest.fixture(scope="session")
def loaded():
    """What `fit` would learn from."""

    def load(data, **options):
        options = {"by" if name == "bag" else name: value for name, value in options.items()}
        return for_fitting(read_study(data, **options))

    return load


@pytest.fixture(scope="session")
def plots(tmp_path_factory, bagwise_run):
    """40 plots whose yield is twice the spread of their heights, and a model of that."""
    folder, rng = tmp_path_factory.mktemp("plots"), np.random.default_rng(0)
    ids, spread = ["007", "1.1", "1.10", *(f"p{k}" for k in range(37))], rng.uniform(1, 4, 40)
    sizes = rng.integers(30, 40, 40)
    points = pl.DataFrame(
        {
            "plot": np.repeat(ids, sizes),
            "height": (rng.normal(size=sizes.sum()) * np.repeat(spread, sizes)).round(3),
            "soil": rng.choice(["Clay", "Löss", "Sand"], sizes.sum()),
        }
    )
    labels = pl.DataFrame(
        {
            "plot": ids,
            "yield": (2 * spread).round(3),
            "kind": np.where(spread > 2.5, "rough", "even"),
            "farm": [f"farm {k % 8}" for k in range(40)],
        }
    )
    files = SimpleNamespace(
        points=folder / "points.csv", labels=folder / "labels.csv", model=folder / "model"
    )
    points.write_csv(files.points)
    labels.write_csv(files.labels)
    files.options = ("--bag", "plot", "--labels", files.labels, "--target", "yield")
    files.said = bagwise_run("fit", files.points, *files.options, "-o", files.model).out
    files.point_table, files.label_table = points, labels
    return files


@pytest.fixture(scope="session")
def runs(tmp_path_factory, bagwise_run):
    """200 runs whose strength rises with the heat, as does its noise, and a model of that."""
    folder, rng = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    heat = rng.random(200).round(4)
    table = pl.DataFrame(
        {
            "run": [f"{k:04}" for k in range(200)],
            "heat": heat,
            "mix": rng.choice(["01", "02", "Fine"], 200, p=[0.2, 0.2, 0.6]),
            "made": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 300, 200)],
            "strength": pl.Series(10 * heat + rng.normal(0, 0.1 + heat)).round(4).scatter([3, 7], None),
        }
    )
    files = SimpleNamespace(data=folder / "runs.csv", model=folder / "model", table=table)
    table.write_csv(files.data)
    files.options = ("--target", "strength", "--categorical", "mix")
    files.said = bagwise_run("fit", files.data, *files.options, "-o", files.model).out
    return files
