"""`bagwise fit`."""

from pathlib import Path
from typing import Any

from bagwise.cli.leaks import find_leak
from bagwise.cli.reading.account import describe
from bagwise.cli.reading.dataset import load_dataset
from bagwise.cli.request import Request, check_outputs
from bagwise.cli.terminal import note, progress, say
from bagwise.cli.training import fitted_on_all, make_estimator
from bagwise.io.folder import is_table_file
from bagwise.io.models.file import write_model
from bagwise.io.sheet import FileError


def run(output: Path, **options: Any) -> None:
    request = Request(**options)
    check_outputs([output], [request.data, request.labels])
    if is_table_file(output):
        raise FileError(
            f"{output} is the name of a table, but fit writes a model. Give a name such as model.bagwise; "
            "'bagwise predict' then writes the table."
        )
    with load_dataset(request) as loaded:
        data, label = loaded.data, loaded.reading.label
        say(describe(loaded))
        if leak := find_leak(loaded):
            note(f"warning: {leak}")
        model = make_estimator(request, label, data.has_bags)
        name = type(model).__name__
        progress(f"Fitting a {name}")
        model, cautions = fitted_on_all(model, loaded)
    for text in cautions:
        note(f"warning: {text}")
    if hasattr(model, "diagnostics_"):
        say(str(model.diagnostics_))
    progress(f"Writing {output}")
    write_model(model, output, loaded.reading.for_model_file())
    say(f"Wrote a {name} to {output}.")
