"""python -m benchmarks.truth [--subject NAME ...] [--trait NAME ...] [--seed 0] [--all]"""

import argparse
import sys
from collections import Counter

import numpy as np

from benchmarks.timing import print_header, print_row
from benchmarks.truth.invariance import ESTIMATORS, changes
from benchmarks.truth.run import cells, fails, measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subject", nargs="+", help="estimators, as the table names them")
    parser.add_argument("--trait", nargs="+", help="functions of benchmarks/truth/traits.py, or invariance")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--all", action="store_true", help="print the figures that pass too")
    options, counts = parser.parse_args(), Counter()

    def report(subject, trait, n, figures):
        for figure in figures:
            counts[verdict := "FAILS" if fails(figure) else "passes"] += 1
            if options.all or fails(figure):
                limits = f"{figure.low:.3g} to {figure.high:.3g}"
                print_row(subject, trait, n, figure.name, figure.value, limits, verdict)

    print_header("Estimator", "Trait", "Items", "Figure", "Mean", "Range", "Verdict")
    for subject, trait, n in cells():
        if subject in (options.subject or [subject]) and trait.__name__ in (
            options.trait or [trait.__name__]
        ):
            # Small studies vary more, and cost less.
            seeds = options.seed + np.arange(np.clip(600 // n, 1, 6))
            report(subject, trait.__name__, n, measure(subject, trait, n, seeds.tolist()))
    for subject in ESTIMATORS:
        if subject in (options.subject or [subject]) and "invariance" in (options.trait or ["invariance"]):
            report(subject, "invariance", "", changes(subject, options.seed))
    print(f"\n{counts['FAILS']} of {counts.total()} figures fail.")
    return int(counts["FAILS"] > 0)


if __name__ == "__main__":
    sys.exit(main())
