"""`bagwise evaluate`."""

import json as json_module
import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bagwise.cli.evaluation.splits import choose_splits
from bagwise.cli.evaluation.validation import CrossValidated, Evaluation, evaluate
from bagwise.cli.evaluation.verdict import (
    beats,
    beats_baselines,
    best_baseline,
    dominant_column,
    score_table,
    verdict,
)
from bagwise.cli.outputs import COVERAGE, as_columns, deliver, side_by_side
from bagwise.cli.reading.account import account, describe
from bagwise.cli.reading.dataset import load_dataset
from bagwise.cli.request import Request, check_outputs
from bagwise.cli.terminal import aligned, note, progress, say
from bagwise.cli.training import make_estimator
from bagwise.io.atomic import atomic_write
from bagwise.io.sheet import FileError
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
    with load_dataset(request, with_clues=True) as loaded:
        (note if json else say)(describe(loaded))
        estimator = make_estimator(request, loaded.reading.label, loaded.data.has_bags)
        splits = choose_splits(loaded, folds, request.seed, test_all=output is not None)
        evaluation = evaluate(estimator, loaded, splits, interval or COVERAGE, for_figures=report is not None)
    for text in evaluation.cautions:
        note(f"warning: {text}")
    if report is not None:
        from bagwise.cli.evaluation.report import make_page

        progress("Drawing the report")
        page = make_page(evaluation).encode(errors="replace")
    if output is not None:
        deliver([_held_out_table(evaluation)], output)
    if report is not None:
        with atomic_write(report) as stream:
            stream.write(page)
        note(f"Wrote the report to {report}.")
    say(json_module.dumps(_as_json(evaluation), indent=2, allow_nan=False) if json else _as_text(evaluation))


def _as_text(evaluation: Evaluation) -> str:
    name = type(evaluation.model).__name__
    blocks = [
        f"{name} on {validation.split.description} (± standard error):\n{aligned(score_table(validation))}"
        for validation in evaluation.validations
    ]
    if len(evaluation.shares) > 1 and any(evaluation.shares.values()):
        top = list(evaluation.shares.items())[:5]
        doubt = "" if beats(evaluation.main, "constant", evaluation.task.metric) else ", maybe by chance"
        blocks.append(f"Columns by weight{doubt}: " + ", ".join(f"{name} {share:.0%}" for name, share in top))
    return "\n" + "\n\n".join([*blocks, "\n".join(verdict(evaluation))])


def _split_as_json(validation: CrossValidated) -> dict[str, Any]:
    def finite(value: float) -> float | None:
        return value if math.isfinite(value) else None

    split = validation.split
    scores = {
        method: {
            metric: {"value": finite(score.value), "standard_error": finite(validation.error_of(score))}
            for metric, score in metrics.items()
        }
        for method, metrics in validation.scores.items()
    }
    facts = {"name": split.name, "description": split.description}
    return {
        "split": facts | {"n_folds": len(split.rounds[0]), "n_repeats": len(split.rounds)},
        "scores": scores,
    }


def _as_json(evaluation: Evaluation) -> dict[str, Any]:
    main, metric = evaluation.main, evaluation.task.metric
    return {
        "data": account(evaluation.loaded),
        "model": type(evaluation.model).__name__,
        "metric": metric,
        "interval": evaluation.coverage if "coverage" in main.scores["model"] else None,
        **_split_as_json(main),
        "other_splits": [_split_as_json(other) for other in evaluation.validations[1:]],
        "best_baseline": best_baseline(main, metric),
        "beats_constant": beats(main, "constant", metric),
        "beats_baselines": beats_baselines(main, metric),
        "column_shares": evaluation.shares,
        "dominant_column": dominant_column(evaluation),
        "suspected_leak": evaluation.leak and evaluation.leak.columns,
        "warnings": evaluation.cautions,
        "verdict": verdict(evaluation),
    }


def _held_out_table(evaluation: Evaluation) -> pl.DataFrame:
    """The first round's predictions, for the items that were tested, in the file's order."""
    data, held_out = evaluation.loaded.data, evaluation.main.held_out
    items = np.argsort(data.places)
    items = items[held_out.folds[0, items] >= 0]
    names = evaluation.loaded.reading.label.columns
    labels = []
    if isinstance(data.y, np.ndarray):
        labels = as_columns(dict(zip(names, data.y.reshape(len(data), -1)[items].T, strict=True)))
    predictions = as_columns({key: values[0, items] for key, values in held_out.columns.items()}, names)
    return side_by_side(
        [*data.ids[items], *labels], [*predictions, pl.Series("fold", held_out.folds[0, items] + 1)]
    )
