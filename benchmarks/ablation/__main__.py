"""python -m benchmarks.ablation DATA_DIR [--switches PATTERN | --cases PATTERN]"""

import argparse
import re
import time
import warnings
from contextlib import redirect_stdout
from functools import cache
from io import StringIO

import numpy as np
import pytest

from benchmarks.ablation.cases import CASES
from benchmarks.timing import print_header, print_row
from benchmarks.truth.run import cells, fails, measure


def run(name, data):
    start = time.process_time()
    return CASES[name](data), time.process_time() - start


def failing_tests(path):
    with redirect_stdout(StringIO()) as output:
        pytest.main([path, "-q", "--tb=no"])
    return output.getvalue().splitlines()[-1].partition(" in ")[0]


def failures(subject, trait):
    studies = (cell for cell in cells() if (cell[0], cell[1].__name__) == (subject, trait))
    failed = [
        fails(each) for cell in studies for each in measure(*cell, list(range(np.clip(600 // cell[2], 1, 6))))
    ]
    return f"{sum(failed)} of {len(failed)}"


def ablate(data, pattern):
    from benchmarks.ablation.switches import SWITCHES

    usual = cache(lambda name: run(name, data))
    print_header("Without", "Cases", "Error, geometric mean", "Worst case", "Time")
    for title, (switch, where) in SWITCHES.items():
        if not re.search(pattern, title):
            continue
        if not isinstance(where, str):
            before = failures(*where)
            with switch():
                print_row(
                    title, ", ".join(where), f"{failures(*where)} figures fail, and with it {before}", "", ""
                )
            continue
        if where.startswith("tests/"):
            with switch():
                print_row(title, where, failing_tests(where), "", "")
            continue
        names = [name for name in CASES if re.search(where, name)]
        before = np.array([usual(name) for name in names])
        with switch():
            after = np.array([run(name, data) for name in names])
        ratios, slowing = after[:, 0] / before[:, 0], after[:, 1].sum() / before[:, 1].sum()
        worst = f"{ratios.max():.2f}, {names[ratios.argmax()].split('/')[1]}"
        print_row(title, len(names), f"{np.exp(np.log(ratios).mean()):.3f}", worst, f"{slowing:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--switches", default="", help="turn off only the mechanisms that match")
    parser.add_argument("--cases", help="turn nothing off, and print these cases: to compare two versions")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Test folds hold unfamiliar values, and tables hold copies.
    for name in ("simulated bags/ring among 4", "likelihood/rent99"):  # Compiles the loops.
        run(name, options.data)
    if options.cases is None:
        ablate(options.data, options.switches)
        return
    print_header("Case", "Error", "Processor seconds")
    for name in filter(re.compile(options.cases).search, CASES):
        error, seconds = run(name, options.data)
        print_row(name, f"{error:.6g}", seconds)


if __name__ == "__main__":
    main()
