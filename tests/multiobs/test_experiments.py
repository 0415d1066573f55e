"""The examples that repeat the paper's experiments run, and show what the docs say of them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_once(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, "1"])
        names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
        assert (tmp_path / f"{name}.png").exists()
        return names

    return run_once


@pytest.mark.slow
def test_pairs_beat_two_moments_under_a_wavy_mean(run):
    names = run("variance")
    errors = {
        k: names["error"](method, names["MEANS"]["10·sin(4πx)"], 1600, 0)
        for k, method in names["METHODS"].items()
    }

    assert all(error > 1000 if "moments" in name else error < 0.1 for name, error in errors.items())


def test_the_lemmas_rows_match_all_but_root_n_anchors(run):
    count = run("matching_lemma")["n_badly_matched"]

    assert count(8000, 2, 0) <= 10 < count(200, 2, 0)


@pytest.mark.slow
def test_excess_risk_falls_faster_than_one_over_root_n(run):
    risks = run("excess_risk")["excess_risks"]
    few, many = (np.mean([risks(n, 1, seed) for seed in range(5)], axis=0) for n in (50, 5000))

    assert (many < few / 10).all()
