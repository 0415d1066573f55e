"""The warning that a fit set some of its training data aside."""

import warnings


class DataRepairWarning(UserWarning):
    """A fit left out copied items or outlying labels. The message names them."""


def warn_of_repair(message: str) -> None:
    warnings.warn(message, DataRepairWarning, stacklevel=5)


def some_of(examples: list[str], n_all: int) -> str:
    """The examples, and how many more there are."""
    return ", ".join(examples) + (f", and {n_all - len(examples):,} more" if n_all > len(examples) else "")
