"""`bagwise fit`, and the estimator that it and `evaluate` choose."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import bagwise
from bagwise.cli.outputs import check_outputs
from bagwise.cli.terminal import note, progress, say
from bagwise.data.outcomes import refuse_outcomes
from bagwise.evaluation.leaks import find_leak
from bagwise.evaluation.training import fitted_on_all, for_fitting
from bagwise.evaluation.verdict import effects_rows
from bagwise.io.models.file import write_model
from bagwise.io.tables.formats.folder import is_table_file
from bagwise.io.tables.names import aligned, listing
from bagwise.io.tables.sheet import FileError
from bagwise.io.tables.studies.labels import find_property
from bagwise.io.tables.studies.reading import Reading
from bagwise.io.tables.studies.request import Request
from bagwise.io.tables.studies.study import Study

_MOST_CODES = 10


def run(output: Path, **options: Any) -> None:
    request = Request(**options)
    check_outputs([output], [request.data, request.labels])
    if is_table_file(output):
        raise FileError(
            f"{output} is the name of a table, but fit writes a model. Give a name such as model.bagwise; "
            "'bagwise predict' then writes the table."
        )
    model, study, roles = prepare(request)
    say(str(study))
    if leak := find_leak(study):
        note(f"warning: {leak}")
    name = type(model).__name__
    progress(f"Fitting a {name}")
    model, cautions = fitted_on_all(model, study)
    for text in cautions:
        note(f"warning: {text}")
    if hasattr(model, "diagnostics_"):
        say(f"{model.diagnostics_}\n{aligned(effects_rows(model.effects()))}")
    progress(f"Writing {output}")
    write_model(model, output, roles)
    say(f"Wrote a {name} to {output}.")


def prepare(request: Request, *, with_context: bool = False) -> tuple[Any, Study, dict[str, Any]]:
    """The estimator that suits the data, the data, and what a model file records of its columns."""
    if not request.label():
        raise FileError("Name the label with one of --target, --repeats and --counts.")
    reading = Reading.open(request)
    estimator = request.on_device(_estimator(reading))
    study = for_fitting(reading.study(with_context=with_context))
    if isinstance(estimator, bagwise.BagRegressor) and study.y.ndim == 2:
        refuse_outcomes(pl.DataFrame(study.y, list(reading.label.columns), orient="row"))
    if isinstance(estimator, bagwise.BagRegressor) and study.y.ndim == 1 and not request.aggregate:
        _note_codes(study.y, reading)
    return estimator, study, reading.for_model_file(study)


def _estimator(reading: Reading) -> Any:
    request, label, seed = reading.request, reading.label, reading.request.seed
    path = reading.tables.home(label.columns[0]).path
    is_of_bag = reading.tables.keys and label.form == "target" and not (request.replicate or request.property)
    if label.censored:
        return bagwise.BagSurvival(random_state=seed)
    if is_of_bag and not label.classes:
        return bagwise.BagRegressor(random_state=seed)
    needed = (
        max(part.n_targets for part in find_property(request.property).components) if request.property else 1
    )
    if label.form == "target" and len(label.columns) != needed:
        raise FileError(
            f"{path}: this model takes {needed} target column{'s' * (needed > 1)}, but --target gives "
            f"{listing(label.columns)}. For several labels of one thing, use --repeats."
        )
    if request.property:
        return bagwise.PropertyRegressor(request.property, random_state=seed)
    if label.classes and request.exposure:
        raise FileError(f"{path}, column {label.columns[0]!r} holds classes, which have no --exposure.")
    if label.classes and not is_of_bag:
        raise FileError(
            f"{path}, column {label.columns[0]!r} holds classes, not numbers. bagwise classifies bags "
            "(--bag, with one class a bag) but not single rows. To predict how far labels agree, give "
            "--property agreement."
        )
    return (bagwise.BagClassifier if is_of_bag else bagwise.MeanVarianceRegressor)(random_state=seed)


def _note_codes(y: Any, reading: Reading) -> None:
    """Diets 1 to 4 are taken for amounts, which only the user can tell to be wrong."""
    values, name = np.unique(y), reading.label.columns[0]
    if len(values) == 2 or (len(values) <= min(_MOST_CODES, len(y) // 4) and (np.diff(values) == 1).all()):
        note(
            f"note: {reading.tables.home(name).path}: {name!r} has just {len(values)} values, which are "
            "taken as amounts. If they are classes, give --classify."
        )
