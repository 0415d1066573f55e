"""Columns that give the label away."""

import json

import numpy as np
import polars as pl
import pytest

from bagwise.evaluation.leaks import exact_formula, find_leak

N = 200
rng = np.random.default_rng(0)
A, B, C = rng.lognormal(1, 1, (3, N)).round(2)
NOISE = {f"x{j}": rng.normal(size=N) for j in range(6)}
OWNERS = np.repeat(np.arange(40), rng.integers(3, 9, 40))
HEIGHTS = rng.normal(size=len(OWNERS))


@pytest.fixture
def leaking(loaded, tmp_path):
    def columns(table, **options):
        pl.DataFrame(table, nan_to_null=True).write_csv(tmp_path / "t.csv")
        leak = find_leak(loaded(tmp_path / "t.csv", **(options or {"target": "y"})))
        return leak and "".join(leak.columns)

    return columns


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"a": A, "y": A}, "a"),
        ({"a": (32 + 1.8 * A).round(1), "y": A}, "a"),
        ({"a": np.where(B > 5, np.nan, A), "y": A}, "a"),
        ({"a": A, "b": B, "c": C, "y": A + B + C}, "abc"),
        ({"a": 1e9 + 1e4 * A + B, "b": 1e9 + 1e4 * A, "y": B}, "ab"),
        ({"a": A, "b": B, "c": C, "y": A / B**2}, "ab"),
        ({"a": A, "b": B, "c": C, "y": A + B + C + 0.7 * rng.normal(size=N)}, None),
        ({"a": np.r_[1e6, 2e6, A[2:]], "y": np.r_[1e6, 2e6, B[2:]]}, None),
        ({"a": A, "y": np.arange(N) == 0}, None),
    ],
    ids=["copy", "units", "gaps", "sum", "difference", "ratio", "precise", "giants", "rare"],
)
def test_formulas_are_found_and_close_relations_are_not(leaking, table, expected):
    assert leaking(table | NOISE) == expected


def test_a_summary_of_the_repeats_is_found(leaking):
    table, labels = {"z1": A, "z2": B, "z3": C} | NOISE, np.array([A, B, C])
    assert leaking(table, repeats="z*") is None
    assert leaking(table | {"m": labels.mean(axis=0)}, repeats="z*") == "m"
    assert leaking(table | {"s": labels.std(axis=0, ddof=1)}, repeats="z*", property="std") == "s"


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"a": A[OWNERS], "b": B[OWNERS], "c": C[OWNERS], "y": (A + B + C)[OWNERS]}, "abc"),
        ({"y": np.bincount(OWNERS, HEIGHTS)[OWNERS]}, "h"),
        ({"a": np.array([2, 3, 1])[OWNERS % 3], "y": np.array(["low", "mid", "top"])[OWNERS % 3]}, "a"),
        ({"a": np.array(["sick", "well"])[OWNERS % 2], "y": OWNERS % 2 == 0}, "a"),
        ({"a": np.where(OWNERS % 2, A[OWNERS], np.nan), "y": OWNERS % 2 == 0}, "a"),
        ({"a": HEIGHTS[::-1] + 10 * (OWNERS % 2), "y": OWNERS % 2 == 0}, None),
    ],
    ids=["covariates", "total", "code", "word", "filled for one class", "well separated"],
)
def test_bags_and_classes_are_checked_too(leaking, table, expected):
    assert leaking(table | {"bag": OWNERS, "h": HEIGHTS}, bag="bag", target="y") == expected


@pytest.mark.parametrize("n_copies", [1, 3])
def test_many_columns_of_noise_make_no_formula_for_few_items(n_copies):
    tables = np.random.default_rng(0).normal(size=(20, 14, 2000)).repeat(n_copies, axis=1)
    assert not any(exact_formula(table[:, 1:], table[:, 0]) for table in tables)


def test_fit_and_evaluate_ask_the_same_question(bagwise_run, tmp_path):
    pl.DataFrame({"a": A, "b": B, "c": C, "y": A + B + C})[:40].write_csv(data := tmp_path / "t.csv")
    result = json.loads(bagwise_run("evaluate", data, "--target", "y", "--folds", 2, "--json").out)
    assert result["suspected_leak"] == ["a", "b", "c"]
    assert (
        f"warning: {result['verdict'][1]}"
        in bagwise_run("fit", data, "--target", "y", "-o", tmp_path / "m").err
    )
