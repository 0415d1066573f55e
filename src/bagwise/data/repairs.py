"""The warning that a fit set some of its training data aside."""

import warnings
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack


class DataRepairWarning(UserWarning):
    """A fit left out copied items or outlying labels. The message names them."""


def warn_of_repair(message: str) -> None:
    """The warning points to the caller's line, however deep in a fit it arises."""
    inside = (
        frame.f_globals.get("__name__", "").startswith("bagwise.") for frame, _ in walk_stack(currentframe())
    )
    warnings.warn(message, DataRepairWarning, stacklevel=1 + len(list(takewhile(bool, inside))))


def some_of(examples: list[str], n_all: int) -> str:
    """The examples, and how many more there are."""
    return ", ".join(examples) + (f", and {n_all - len(examples):,} more" if n_all > len(examples) else "")
