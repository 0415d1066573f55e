"""`bagwise evaluate`."""

import json as json_module
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from bagwise.cli.fit import prepare
from bagwise.cli.outputs import check_outputs, deliver
from bagwise.cli.terminal import note, progress, say
from bagwise.evaluation.predictions import COVERAGE
from bagwise.evaluation.result import Evaluation
from bagwise.evaluation.splits import choose_splits
from bagwise.evaluation.validation import cross_validate
from bagwise.io.tables.sheet import FileError
from bagwise.io.tables.studies.request import Request
from bagwise.io.writers import table_format


def run(
    output: Path | None,
    report: Path | None,
    json: bool,
    folds: int | None,
    interval: float | None,
    **options: Any,
) -> None:
    request = Request(**options)
    check_outputs([output, report], [request.data, request.labels])
    if output is not None:
        table_format(output)
    if report is not None and report.suffix.lower() not in (".html", ".htm", ""):
        raise FileError(f"{report}: the report is a web page. End its name with .html.")
    model, study, _ = prepare(request, with_context=True)
    (note if json else say)(str(study))
    splits = choose_splits(study, folds, request.seed, stratify=is_classifier(model), test_all=bool(output))
    result = Evaluation(cross_validate(model, study, splits, interval or COVERAGE, for_figures=bool(report)))
    for text in result.warnings:
        note(f"warning: {text}")
    if output is not None:
        deliver([result.predictions], output)
    if report is not None:
        progress("Drawing the report")
        result.to_html(report)
        note(f"Wrote the report to {report}.")
    say(json_module.dumps(result.to_dict(), indent=2, allow_nan=False) if json else f"\n{result!r}")
