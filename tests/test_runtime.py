"""Threads and processes."""

import subprocess
import sys

import pytest
from threadpoolctl import ThreadpoolController

from bagwise.runtime import threads

FORKING = """
import multiprocessing, bagwise, polars as pl

def scan():
    try:
        print(len(bagwise.scan_bags(pl.LazyFrame({"id": [1, 2], "x": [3.0, 4.0]}), "id")), flush=True)
    except RuntimeError as error:
        print(error, flush=True)

for _ in range(2):
    child = multiprocessing.get_context("fork").Process(target=scan, daemon=True)
    child.start()
    child.join(40)
    scan()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default.")
def test_a_forked_child_scans_or_says_why_it_cannot():
    lines = subprocess.run(
        [sys.executable, "-c", FORKING], capture_output=True, text=True
    ).stdout.splitlines()
    assert lines[:2] == ["2", "2"]
    assert "get_context('spawn')" in lines[2]


@pytest.mark.parametrize("variable", ["VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"])
def test_the_thread_limit_holds_where_no_blas_is_seen(variable, monkeypatch):
    monkeypatch.setattr(threads, "_pools", lambda _: ThreadpoolController().select(user_api=[]))
    monkeypatch.setattr(threads, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    assert threads.resolve_n_jobs(None) == 8
    monkeypatch.setenv(variable, "3")
    assert threads.resolve_n_jobs(None) == 3
