"""What the user asked to have read, and checks that need no data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bagwise.io.tables.sheet import Dialect, FileError
from bagwise.runtime.devices import as_device

_EXCLUSIVE = (
    ("group", "time"),
    ("sampled", "exact"),
    *(("event", other) for other in ("classify", "property", "repeats", "counts", "replicate", "exposure")),
    *(("within", other) for other in ("property", "repeats", "counts", "replicate", "scheduler")),
    ("as_of", "scheduler"),
    *(("exposure", other) for other in ("classify", "property")),
    *(("classify", other) for other in ("property", "repeats", "counts", "replicate", "aggregate")),
    *(("aggregate", other) for other in ("repeats", "counts")),
)


@dataclass(frozen=True, kw_only=True)
class Request(Dialect):
    """The options of a command. Names of columns are as typed, not yet matched to the file's."""

    data: Path
    labels: Path | None = None
    labels_sheet: str | None = None
    scheduler: str | None = None
    bag: Sequence[str] = ()
    target: Sequence[str] = ()
    repeats: Sequence[str] = ()
    counts: Sequence[str] = ()
    weight: Sequence[str] = ()
    exposure: Sequence[str] = ()
    event: Sequence[str] = ()
    within: Sequence[str] = ()
    as_of: str | None = None
    group: Sequence[str] = ()
    time: Sequence[str] = ()
    replicate: Sequence[str] = ()
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()
    property: str | None = None
    aggregate: str | None = None
    classify: bool = False
    sampled: bool = False
    exact: bool = False
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        try:
            as_device(self.device)
        except (ImportError, ValueError) as error:
            raise FileError(str(error)) from None
        if sum(map(bool, (self.target, self.repeats, self.counts))) > 1:
            raise FileError("Name the label with just one of --target, --repeats and --counts.")
        for first, second in _EXCLUSIVE:
            if getattr(self, first) and getattr(self, second) and not (self.as_of and second == "time"):
                raise FileError(
                    f"--{first.replace('_', '-')} and --{second} do not go together. Leave one out."
                )
        if self.labels_sheet and self.labels is None:
            if self.data.is_dir():
                raise FileError(
                    f"{self.data} is a folder. Name the workbook of --labels-sheet with --labels."
                )
            object.__setattr__(self, "labels", self.data)

    def label(self) -> list[str]:
        return [*self.target, *self.repeats, *self.counts, *self.event]

    def on_device(self, model: Any) -> Any:
        if self.device == "cpu":
            return model
        if "device" not in model.get_params():
            raise FileError(f"A {type(model).__name__} runs on the CPU alone. Leave out --device.")
        return model.set_params(device=self.device)

    def refuse_options_of_bags(self) -> None:
        """For data that turns out to be rows."""
        for option in (
            "labels_sheet",
            "labels",
            "classify",
            "aggregate",
            "sampled",
            "exact",
            "event",
            "within",
            "as_of",
        ):
            if getattr(self, option):
                raise FileError(
                    f"--{option.replace('_', '-')} is for bags. Name the column of the bag's id with --bag"
                    f"{', or give --labels for a file per bag' * self.data.is_dir()}."
                )
