"""Messages about work in progress."""

import logging
import sys

# Steps of reading and evaluating are at the level INFO, and notes on the data at WARNING.
log = logging.getLogger("bagwise")


def report(verbose: bool | int, message: str) -> None:
    """Write a line on stderr, which leaves stdout to the results."""
    if verbose:
        print(message, file=sys.stderr, flush=True)
