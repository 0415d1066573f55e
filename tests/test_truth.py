"""A seeded slice of the benchmark with known truth: every trait, with the estimators taking turns."""

from collections import defaultdict

import pytest

from benchmarks.truth.invariance import ESTIMATORS, changes
from benchmarks.truth.run import cells, fails, measure
from benchmarks.truth.traits import OF_BAGS_ALONE, crossed

_SIZE = 200


def some_cells():
    """For each trait, the subjects take turns, at the size nearest to a small one."""
    sizes = defaultdict(lambda: defaultdict(list))
    for subject, trait, n in cells():
        sizes[trait][subject].append(n)
    for turn, (trait, by_subject) in enumerate(sizes.items()):
        subjects = [subject for subject in by_subject if not subject.endswith(("skewness", "agreement"))]
        subject = subjects[3 * turn % len(subjects)]
        if "Property" in subject and trait.__name__ in (
            "groups",
            "heavy_tail",
            *(t.__name__ for t in OF_BAGS_ALONE),
        ):
            subject = "BagRegressor"  # These studies have no known noise to compare with.
        n = min(by_subject[subject], key=lambda n: abs(n - _SIZE))
        yield pytest.param(subject, trait, n, id=f"{subject}-{trait.__name__}-{n}")


@pytest.mark.slow
@pytest.mark.parametrize(("subject", "trait", "n"), list(some_cells()))
def test_figures_lie_in_their_ranges(subject, trait, n):
    figures = measure(subject, trait, n, [0])
    assert figures
    assert [figure for figure in figures if fails(figure)] == []


@pytest.mark.slow
@pytest.mark.parametrize("subject", ESTIMATORS)
def test_answers_are_invariant(subject):
    assert [figure for figure in changes(subject, 0) if fails(figure)] == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [100, 103])
def test_repeats_in_several_batches_are_not_taken_for_curves(seed):
    """Many statistics of few items, each measured four times, offer a smoother much to overfit."""
    figures = {
        figure.name: figure.value for figure in measure("MeanVarianceRegressor on bags", crossed, 400, [seed])
    }
    assert figures["held-out / new error"] > 0.92
    assert figures["error / allowed"] < 0.7


@pytest.mark.slow
def test_intervals_do_not_hang_on_the_last_bit_of_tied_statistics():
    assert max(figure.value for figure in changes("BagRegressor", 100) if "weights" in figure.name) < 1e-6
