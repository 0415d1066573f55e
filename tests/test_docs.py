"""The manual's code runs, its links lead somewhere, and the examples do what they say."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from docs import make_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "docs"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_is_current():
    assert (ROOT / "docs/api.md").read_text("utf-8") == make_api.page(), "Run python docs/make_api.py"


def test_ci_runs_the_readmes_test_line():
    line = next(line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "bin/pytest" in line)
    assert f"{line} || exit" in (ROOT / ".ci/run").read_text("utf-8").splitlines()


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Runs a script, and gives the first number on each line of its output that starts with one."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return [
            float(x) for x in re.findall(r"^(?: *|a = .*\[)(\d+\.\d+)", capsys.readouterr().out, re.MULTILINE)
        ]

    return run


@pytest.mark.slow
def test_the_quick_start_beats_its_baselines(run_example, tmp_path):
    constant, ridge, blend, one_variance, variance = run_example("quick_start.py")
    assert blend < ridge < 0.7 * constant
    assert variance < one_variance - 0.1
    assert (tmp_path / "quick_start.png").stat().st_size > 10_000


@pytest.mark.slow
def test_entropy_is_learned(run_example):
    constant, *models, formula = run_example("entropy.py", "1")
    assert formula < max(models) < 0.7 * constant


@pytest.mark.slow
def test_more_points_lower_the_excess_risk(run_example):
    risks = run_example("bag_size.py", "3")
    assert risks[-1] < risks[0] / 2


@pytest.mark.slow
def test_the_aerosol_recipe_reads_its_layout(run_example, tmp_path):
    rng, bag = np.random.default_rng(0), np.arange(300) // 6
    depth = rng.random(50)[bag]
    table = np.column_stack([bag, rng.normal(depth[:, None], 0.3, (300, 16)), depth])
    np.savetxt(tmp_path / "misr.csv", table, "%g", delimiter=",")
    assert max(run_example("misr.py", "misr.csv")) < 0.5 * 100 * depth.std()
