"""Times to an event, some of which are censored."""

import re
from typing import Any

import numpy as np

from bagwise.data.arrays import Array, Floats
from bagwise.data.labels import check_labels, item_name
from bagwise.data.table import as_frame

_EVENT = re.compile(r"(?i)event|status|dead|death|died|observed|relapse|recur|censor")
_TIME = re.compile(r"(?i)time|duration|days|weeks|months|years|follow")


def _columns(y: Any) -> dict[str, Array]:
    if (frame := as_frame(y)) is not None:
        return {str(column.name): column.to_numpy() for column in frame.iter_columns()}
    return {name: y[name] for name in getattr(getattr(y, "dtype", None), "names", None) or ()}


def _is_binary(values: Array) -> bool:
    return set(values.tolist()) <= {0, 1}


def refuse_outcomes(y: Any) -> None:
    """A regression would take a censored time for the time of the event."""
    if len(columns := _columns(y)) == 2:
        for time, event in (list(columns), list(columns)[::-1]):
            if _TIME.search(time) and _EVENT.search(event) and _is_binary(columns[event]):
                raise ValueError(
                    f"{time!r} and {event!r} look like censored times to an event. Use BagSurvival, or "
                    "--event in the command line. If they are two targets, rename one."
                )


def check_outcomes(y: Any, n: int, ids: Array | None = None) -> Floats:
    """A column of times, and one that is 1 where the event happened then and 0 where observation ended."""
    if columns := _columns(y):
        binary = [name for name in columns if _is_binary(columns[name])]
        events = [name for name in columns if name.lower() == "event"] or (
            binary if len(binary) == 1 else [name for name in columns if _EVENT.search(name)]
        )
        times = [name for name in columns if name.lower() == "time"] or [
            name for name in columns if name not in events
        ]
        if len(events) != 1 or len(times) != 1:
            raise ValueError(f"y has the columns {list(columns)}. Call one 'time' and one 'event'.")
        if "censor" in events[0].lower():
            raise ValueError(
                f"In {events[0]!r}, 1 could mean either. Pass 'event', with 1 where it happened."
            )
        y = np.column_stack([columns[times[0]], columns[events[0]]])
    outcomes = check_labels(y, n, ids)
    if outcomes.shape[1:] != (2,) or not _is_binary(outcomes[:, 1]):
        raise ValueError(
            "y must have a time and an event, in that order or by those names. The event is 1 where it "
            "happened, and 0 where the time is censored."
        )
    if (negative := outcomes[:, 0] < 0).any():
        raise ValueError(f"The time of {item_name(int(negative.argmax()), ids)} is negative. Correct it.")
    return outcomes
