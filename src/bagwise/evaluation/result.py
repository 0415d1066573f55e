"""What `evaluate` returns, as sentences, tables, JSON and a page."""

import math
import os
from typing import Any

import numpy as np
import polars as pl

from bagwise.evaluation.predictions import as_columns, side_by_side
from bagwise.evaluation.validation import CrossValidated, Findings, with_size_curve
from bagwise.evaluation.verdict import (
    beats,
    beats_baselines,
    best_baseline,
    dominant_column,
    effects_rows,
    predicts_spread,
    score_table,
    verdict,
)
from bagwise.io.atomic import atomic_write
from bagwise.io.tables.names import aligned
from bagwise.io.tables.studies.study import account


class Evaluation:
    """How a model did on held-out data, beside baselines. `evaluate` makes it, and has an example.

    `str(result)` is the verdict, and `repr(result)` puts the tables of scores before it.

    Attributes
    ----------
    scores, standard_errors : dict
        By method and then by metric, as in `scores["model"]["rmse"]`, under the first split.
    predictions : polars.DataFrame
        Each tested item's id, label, held-out prediction and fold, in the order of the data.
    model : estimator
        A copy of the one that was given, fitted on all the data.
    warnings : list of str
        Those of that fit.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings, self.model = findings, findings.model
        self.warnings = list(map(findings.wording, findings.cautions))
        main = findings.main
        self.scores = {method: {k: s.value for k, s in row.items()} for method, row in main.scores.items()}
        self.standard_errors = {
            method: {k: main.error_of(s) for k, s in row.items()} for method, row in main.scores.items()
        }

    def __str__(self) -> str:
        return "\n".join(verdict(self._findings))

    def __repr__(self) -> str:
        findings, name = self._findings, type(self.model).__name__
        blocks = [
            f"{name} on {each.split.description} (± standard error):\n{aligned(score_table(each))}"
            for each in findings.validations
        ]
        if len(findings.shares) > 1 and any(findings.shares.values()):
            top = ", ".join(f"{name} {share:.0%}" for name, share in list(findings.shares.items())[:5])
            doubt = "" if beats(findings.main, "constant", findings.task.metric) else ", maybe by chance"
            blocks.append(f"Columns by weight{doubt}: {top}")
        if hasattr(self.model, "effects"):
            blocks.append(aligned(effects_rows(self.model.effects())))
        return "\n\n".join([*blocks, str(self)])

    @property
    def predictions(self) -> pl.DataFrame:
        data, held_out = self._findings.data, self._findings.main.held_out
        items = np.argsort(data.places)
        items = items[held_out.folds[0, items] >= 0]
        names, labels = data.origin.label.columns, []
        if isinstance(data.y, np.ndarray):
            labels = as_columns(dict(zip(names, data.y.reshape(len(data), -1)[items].T, strict=True)))
        found = as_columns({key: values[0, items] for key, values in held_out.columns.items()}, names)
        return side_by_side(
            [*data.ids[items], *labels], [*found, pl.Series("fold", held_out.folds[0, items] + 1)]
        )

    def to_dict(self) -> dict[str, Any]:
        """All the results, as `bagwise evaluate --json` prints them."""
        findings = self._findings
        main, metric = findings.main, findings.task.metric
        return {
            "data": account(findings.data),
            "model": type(self.model).__name__,
            "metric": metric,
            "interval": findings.coverage if "coverage" in main.scores["model"] else None,
            **_split_as_json(main),
            "other_splits": [_split_as_json(other) for other in findings.validations[1:]],
            "best_baseline": best_baseline(main, metric),
            "beats_constant": beats(main, "constant", metric),
            "beats_baselines": beats_baselines(main, metric),
            "column_shares": findings.shares,
            "predicts_spread": predicts_spread(main),
            "spread_shares": findings.spread_shares,
            "effects": _effects_as_json(self.model.effects()) if hasattr(self.model, "effects") else None,
            "dominant_column": dominant_column(findings),
            "suspected_leak": findings.leak and findings.leak.columns,
            "confound": findings.confound and findings.confound.column,
            "warnings": self.warnings,
            "verdict": verdict(findings),
        }

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page with the verdict, the scores and figures. It loads nothing and has no scripts.

        For bags, some thirty quick fits first find whether more bags or more points would help. The verdict
        says so from then on.
        """
        from bagwise.evaluation.report.page import make_page

        self._findings = with_size_curve(self._findings)
        page = make_page(self._findings).encode(errors="replace")
        with atomic_write(path) as stream:
            stream.write(page)


def _effects_as_json(table: dict[str, list[Any]]) -> dict[str, Any]:
    return {
        name: {"importance": share, "p_value": None if math.isnan(p) else p}
        for name, share, p in zip(*table.values(), strict=True)
    }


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
