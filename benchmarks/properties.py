"""Accuracy, robustness and scale of PropertyRegressor.

Run as `python -m benchmarks.properties DATA_DIR [--seeds 20] [--only SECTION ...]`.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from bagwise import DataRepairWarning, PropertyRegressor
from bagwise.data.encoder import UnfamiliarDataWarning
from benchmarks import property_laws, property_tables
from benchmarks.noise_families import FAMILIES, simulate, waves
from benchmarks.peers.two_stage import TwoStage
from benchmarks.timing import print_header, print_row


def _variance_errors(family, seed):
    X, y, test, truth = simulate(family, seed)
    with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
        ours = PropertyRegressor(random_state=seed).fit(X, y).predict(test)
    peer = TwoStage(seed).fit(X, y).predict_variance(test)
    return np.mean((ours - truth) ** 2), np.mean((peer - truth) ** 2), truth.var()


def families(seeds):
    print_header(
        "Mean", "Family", "MSE", "two-stage / bagwise", "bagwise / best constant", "z of being 5% worse"
    )
    for kind, members in FAMILIES.items():
        for name, family in members.items():
            ours, peer, constant = np.transpose([_variance_errors(family, seed) for seed in seeds])
            ratio, z = property_tables.paired_ratio(ours, peer)
            share = float(ours.mean() / constant.mean()) if constant.any() else "-"
            print_row(kind, name, float(ours.mean()), ratio, share, f"{z:.1f}")


def _fit_large(n_rows, n_columns, n_levels, sampler):
    """Processor seconds of one fit, the peak memory of its process in MB, and the mean prediction."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_columns))
    X = np.floor(X * n_levels) / n_levels if n_levels else X
    y = (
        3 * waves(rng, 3, 60)(X) + rng.normal(size=n_rows)
        if n_columns == 3
        else X[:, 0] + rng.normal(size=n_rows)
    )
    model = PropertyRegressor(sampler=sampler)
    model.fit(X[:2000], y[:2000])
    start = time.process_time()
    model.fit(X, y)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak // 1024, float(model.predict(X[:2000]).mean())


def scale():
    cases = [((250_000, 1_000_000), 3, 0, "auto"), ((25_000, 100_000), 50, 0, "auto")]
    cases += [((25_000, 100_000), 50, 0, "neighbors"), ((100_000, 400_000), 3, 2, "matching")]
    cases += [((100_000, 400_000), 3, 2, "neighbors"), ((1_000_000,), 3, 2, "auto")]
    print_header("Rows", "Columns", "Sampler", "Processor seconds", "Peak MB", "Mean prediction (true: 1)")
    for sizes, n_columns, n_levels, sampler in cases:
        for n_rows in sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                result = fresh.submit(_fit_large, n_rows, n_columns, n_levels, sampler).result()
            print_row(f"{n_rows:,}", f"{n_columns}{', binary' * bool(n_levels)}", sampler, *result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", nargs="+", metavar="SECTION")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DataRepairWarning)  # Some real tables hold copies.
    tables, seeds = options.data / "tables", range(options.seeds)
    sections = {
        "families": lambda: families(seeds),
        "tied": lambda: property_tables.tied_tables(tables, seeds),
        "ato": lambda: property_tables.ato_noise(tables),
        "agreement": lambda: property_tables.labeller_agreement(tables, seeds[:5]),
        "embeddings": lambda: property_tables.embedding_agreement(seeds[:2]),
        "species": lambda: property_tables.species_diversity(tables),
        "closed-forms": lambda: property_laws.closed_forms(seeds[:3]),
        "damage": lambda: property_laws.damaged_tables(seeds[:3]),
        "scale": scale,
    }
    if unknown := set(options.only or ()) - set(sections):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {', '.join(sections)}")
    for name in options.only or sections:
        sections[name]()


if __name__ == "__main__":
    main()
