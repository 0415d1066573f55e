"""Names of columns: matching them as people type them, and listing them in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence


def tidy_name(name: str) -> str:
    """A header cell with its accents composed and its white space reduced to single spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def name_key(name: str) -> str:
    """What is left of a name without letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def words(name: str) -> str:
    """A name as lower-case words: sampleID and sample_id give the same."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def natural_key(name: str) -> tuple[str, str]:
    """Sorts r2 before r10, and alike whatever the names' spacing and letter case."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name_key(name)), name


def match_name(name: str, names: list[str]) -> str | None:
    """The one entry of `names` that is `name`, exactly or else by `name_key`."""
    if name in names:
        return name
    key = name_key(name)
    matches = [other for other in names if name_key(other) == key]
    return matches[0] if len(matches) == 1 else None


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Quoted items for a message, cut short when there are many. An id of several columns is a tuple."""
    quoted = [repr(", ".join(map(str, item)) if isinstance(item, tuple) else str(item)) for item in items]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def offer(name: str, names: list[str]) -> str:
    """A sentence that helps to correct a column's name."""
    close = difflib.get_close_matches(name, names, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Its columns are {listing(names)}."


def counted(n: int, noun: str) -> str:
    """A count with its noun in the right number."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells as columns of plain text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
