"""A forked process has none of its parent's threads, and Polars would wait for its own for ever."""

import os
from contextlib import suppress

_parent_ran_polars = _orphaned = False


def _look_for_polars() -> None:
    global _parent_ran_polars
    for task in os.listdir("/proc/self/task"):
        with suppress(OSError), open(f"/proc/self/task/{task}/comm") as name:
            _parent_ran_polars |= name.read().removeprefix("polars-").strip().isdecimal()


def _note_fork() -> None:
    global _orphaned
    _orphaned = _parent_ran_polars


def require_polars() -> None:
    """Refuse to start what would hang."""
    if _orphaned:
        raise RuntimeError(
            "This process was forked from one that had used Polars, which cannot read tables after that. "
            "Start processes with multiprocessing.get_context('spawn'), or with joblib."
        )


# Only on Linux did Python fork by default.
if os.path.isdir("/proc/self/task"):
    os.register_at_fork(before=_look_for_polars, after_in_child=_note_fork)
