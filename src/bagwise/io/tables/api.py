"""`read_bags`, `read_rows` and `read_study`: what the command line reads, from Python."""

import os
import re
from codecs import lookup
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from logging import LogRecord
from pathlib import Path
from typing import Any

from bagwise.data.progress import log
from bagwise.io.locations import as_path
from bagwise.io.tables.sheet import FileError
from bagwise.io.tables.studies.features import EXPECTED
from bagwise.io.tables.studies.new_data import Saved, open_model
from bagwise.io.tables.studies.reading import Reading
from bagwise.io.tables.studies.request import Request
from bagwise.io.tables.studies.study import Study, abridged, headline

File = str | os.PathLike[str]

_CHOICES = {
    "decimal": ("point", "comma"),
    "dates": ("day-first", "month-first"),
    "channels": ("marker", "detector"),
    "compensation": ("auto", "off"),
}
_OPTIONS = {f.name: f.default for f in fields(Request) if f.name not in ("data", "legacy", "model_columns")}
# An option in a message, with the value that it may have there.
_VALUE = r"'[^']*'|(?:point|comma|\w+-first|detector|off|mean|agreement|shift_jis|[12])\b"
_MENTION = re.compile(rf"(?<![\w'/-])--([a-z-]+)(?: ({_VALUE}))?")
_RENAMED = {"bag": "by=", "exact": "sampled=False", "sampled": "sampled=True", "classify": "classify=True"}


def read_study(path: File, *, model: Any = None, **options: Any) -> Study:
    """All that `bagwise evaluate` reads: rows or bags, labels, ids, weights, groups, replicates and times.

    Items without a label are skipped. What was passed over or repaired goes to the logger "bagwise", and so
    by default to stderr. Large Parquet data is scanned: bags stay on disk, and of rows a sample is drawn.

    Parameters
    ----------
    path : str or path
        A table, or a folder of tables or FCS files.
    model : fitted estimator or path of a model file, optional
        Read its features, as it learned them, and choose none. A file from `bagwise fit` also knows `by`.
    **options
        The command line's, under their names: `target`, `repeats`, `counts`, `property`, `labels`,
        `labels_sheet`, `event`, `within`, `as_of`, `weight`, `exposure`, `group`, `time`, `replicate`,
        `features`, `drop`, `covariates`, `categorical`, `aggregate`, `classify`, `sheet`, `decimal`, `dates`,
        `encoding`, `channels`, `compensation`, `scheduler` and `seed`. But `by` is `--bag`, and
        `sampled=False` is `--exact`. Columns are given as a name, a pattern such as "z*", or a list of those.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "runs.csv").write_text("Batch;Load;y\\nb;1,5;3\\na;2,5;4\\nb;0,5;1\\n")
    ...     study = read_study(Path(folder, "runs.csv"), target="y", group="batch")
    >>> study.X.columns, study.groups.tolist()
    (['Load'], [1, 0, 1])
    """
    with python_messages():
        return Reading.open(_request(path, options), _saved(model)).study(with_context=True)


def read_bags(
    path: File, by: Any = None, target: Any = None, labels: File | None = None, **options: Any
) -> tuple[Any, Any]:
    """Bags, sorted by id, and their labels, as the command line reads them. `y` is None without a target.

    Parameters
    ----------
    path : str or path
        A table with a row per point, or a folder of its parts, or a folder with a file per bag.
    by : str or list of str, optional
        The bag's id. A folder with a file per bag needs none.
    target : str or list of str, optional
    labels : str or path, optional
        A table with a row per bag.
    **options
        As for `read_study`. `group` becomes the bags' groups; give `model` for bags to predict.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "t.csv").write_text("plot,ndvi,y\\n007,0.3,5\\n7,0.1,2\\n007,0.4,5\\n")
    ...     bags, y = read_bags(Path(folder, "t.csv"), by="plot", target="y")
    >>> bags.ids.tolist(), bags.sizes.tolist(), y.tolist()
    (['007', '7'], [2, 1], [5.0, 2.0])
    """
    return _read_items("bag", path, by=by, target=target, labels=labels, **options)


def read_rows(path: File, target: Any = None, **options: Any) -> tuple[Any, Any]:
    """A Polars frame of the features, in the file's order, and the labels, as the command line reads them.

    Parameters
    ----------
    path : str or path
        A table, or a folder of its parts. It is read whole.
    target : str or list of str, optional
        Without it, or `repeats` or `counts`, `y` is None.
    **options
        As for `read_study`. Give `model` for rows to predict.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "t.csv").write_text("Prices\\n\\nrebate,y\\n10%,$5\\n25%,$4\\n")
    ...     X, y = read_rows(Path(folder, "t.csv"), target="y")
    >>> X["rebate"].to_list(), y.tolist()
    ([0.1, 0.25], [5.0, 4.0])
    """
    return _read_items("row", path, target=target, **options)


def in_python_terms(text: str) -> str:
    """A message that names options of the command line, with the arguments in their place."""

    def argument(match: re.Match[str]) -> str:
        if (name := match[1].replace("-", "_")) not in (*_OPTIONS, "interval"):
            return match[0]
        return _RENAMED.get(name, f"{name}=") + (repr(match[2].strip("'")) if match[2] else "")

    return _MENTION.sub(argument, text)


@contextmanager
def python_messages(wording: Callable[[str], str] = in_python_terms) -> Iterator[None]:
    """Reword the notes and the error that a block gives."""

    def reword(record: LogRecord) -> bool:
        record.msg = wording(record.msg)
        return True

    log.addFilter(reword)
    try:
        yield
    except ValueError as error:
        error.args = tuple(wording(part) if isinstance(part, str) else part for part in error.args)
        raise
    finally:
        log.removeFilter(reword)


def _request(path: File, options: dict[str, Any]) -> Request:
    given = {"bag" if name == "by" else name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in _OPTIONS:
            raise TypeError(f"There is no option {name!r}. help(bagwise.read_study) lists them.")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(f"{name} must be {' or '.join(map(repr, _CHOICES[name]))}, not {value!r}.")
        if _OPTIONS[name] == ():
            given[name] = [value] if isinstance(value, str) else list(map(str, value))
    paths = {"data": path} | ({"labels": given["labels"]} if "labels" in given else {})
    if not all(isinstance(each, str | os.PathLike) for each in paths.values()):
        raise TypeError("Expected the path of a file. Estimators and labeled_bags take data frames.")
    given |= {"as_of": str(given["as_of"])} if "as_of" in given else {}
    lookup(given.get("encoding", "ascii"))
    sampled = given.pop("sampled", "auto")
    given |= {} if sampled == "auto" else {"sampled" if sampled else "exact": True}
    given |= {name: as_path(each) for name, each in paths.items()}
    return Request(**given)


def _saved(model: Any) -> Saved | None:
    if isinstance(model, str | os.PathLike):
        return open_model(Path(model).expanduser())
    return None if model is None else Saved("The model", model, {})


@python_messages()
def _read_items(noun: str, path: File, model: Any = None, **options: Any) -> tuple[Any, Any]:
    """The `X` and `y` of a study of bags or of rows, which must hold all that was asked for."""
    lost = ("time", "replicate", "exposure", *(() if noun == "bag" else ("group", "weight")))
    if asked := [
        name for name in lost if options.get(name) and not (name == "time" and options.get("as_of"))
    ]:
        raise TypeError(f"read_{noun}s returns only X and y, so it has no {asked[0]}=. Use read_study.")
    request, saved = _request(path, options), _saved(model)
    says_how = request.bag or request.labels or request.label() or (saved and saved.roles)
    if noun == "bag" and request.data.is_dir() and not says_how:
        request = replace(request, bag=["file"])
    reading = Reading.open(request, saved, whole=noun == "row")
    if bool(reading.tables.keys) != (noun == "bag"):
        raise FileError(f"{path}: read_bags needs the bag's id, so give --bag; and read_rows takes none.")
    study = reading.study()
    left_out = [f"{name} ({why})" for name, why in study.origin.left_out.items() if why not in EXPECTED]
    if left_out or len(study.origin.skipped):
        log.warning(headline(study) + f" Left out {abridged(left_out)}." * bool(left_out))
    return study.X, study.y
