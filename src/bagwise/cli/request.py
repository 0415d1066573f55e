"""What the user asked for, and checks that need no data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bagwise.io.folder import is_table_file
from bagwise.io.sheet import Dialect, FileError


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where the data is, and how to read it. Names of columns are as typed, not yet matched to the file's."""

    data: Path
    labels: Path | None = None
    bag: Sequence[str] = ()
    weight: str | None = None
    sheet: str | None = None
    labels_sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.labels_sheet and self.labels is None:
            if self.data.is_dir():
                raise FileError(
                    f"{self.data} is a folder. Name the workbook of --labels-sheet with --labels."
                )
            object.__setattr__(self, "labels", self.data)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.decimal, self.dates, self.encoding, self.sheet)


@dataclass(frozen=True, kw_only=True)
class Request(Source):
    """What `fit` or `evaluate` is to learn."""

    target: Sequence[str] = ()
    repeats: Sequence[str] = ()
    counts: Sequence[str] = ()
    property: str | None = None
    classify: bool = False
    aggregate: str | None = None
    sampled: bool = False
    exact: bool = False
    group: Sequence[str] = ()
    time: str | None = None
    replicate: Sequence[str] = ()
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.target, self.repeats, self.counts))) != 1:
            raise FileError("Name the label with one of --target, --repeats and --counts.")
        for first, second in _EXCLUSIVE:
            if getattr(self, first) and getattr(self, second):
                raise FileError(f"--{first} and --{second} do not go together. Leave one out.")
        for option in (
            "labels_sheet",
            "labels",
            "classify",
            "aggregate",
            "covariates",
            "scheduler",
            "sampled",
            "exact",
        ):
            if getattr(self, option) and not (self.bag or self.data.is_dir()):
                raise FileError(
                    f"--{option.replace('_', '-')} is for bags. Name the column of the bag's id with --bag."
                )


_EXCLUSIVE = (
    ("group", "time"),
    ("sampled", "exact"),
    *(("classify", other) for other in ("property", "repeats", "counts", "replicate", "aggregate")),
    *(("aggregate", other) for other in ("repeats", "counts")),
)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, an output that could not be written or that would damage an input."""
    written = [path for path in outputs if path is not None]
    if len({path.resolve() for path in written}) < len(written):
        raise FileError(f"{written[0]} is named for two outputs. Give each a name of its own.")
    for output in written:
        for source in (path for path in inputs if path is not None and path.exists()):
            _check_apart(output, source)
        if output.is_dir():
            raise FileError(f"{output} is a folder. Give the name of a file to write.")
        folder = output.resolve().parent
        if not output.exists() and not folder.is_dir():
            raise FileError(f"{output}: there is no folder {output.parent}. Create it first.")
        if not os.access(output if output.exists() else folder, os.W_OK):
            raise FileError(f"{output}: no permission to write here. Choose another place.")


def _check_apart(output: Path, source: Path) -> None:
    if output.exists() and output.samefile(source):
        raise FileError(f"{output} is an input of this command. Write to another file.")
    if not source.is_dir():
        return
    places = (output.resolve(), output.parent.resolve() / output.name)
    inside = any(place.is_relative_to(source.resolve()) and is_table_file(place) for place in places)
    linked = output.exists() and any(
        is_table_file(file) and file.exists() and output.samefile(file) for file in source.rglob("*")
    )
    if inside or linked:
        raise FileError(f"{output} would be read as one of the tables in {source}. Write it somewhere else.")
