"""The report's figures, as SVG."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from bagwise import plot
from bagwise.evaluation.scores import HIGHER_IS_BETTER
from bagwise.evaluation.tasks import Classes, Numbers, Survival
from bagwise.evaluation.validation import Findings
from bagwise.evaluation.verdict import METRIC_NAMES, predicts_spread
from bagwise.learners.survival import kaplan_meier
from bagwise.plot.display import ALERT, MAIN, NEUTRAL

# Letters are left to the browser, which has fonts for every script; a dollar sign in a name is no formula.
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bagwise",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_BARS, _LONGEST_NAME = 12, 24


@dataclass(frozen=True)
class Drawing:
    title: str
    caption: str
    svg: bytes


def _drawn(
    title: str, caption: str, draw: Callable[[Any, Findings], object], evaluation: Findings
) -> Drawing:
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.8, 3.6), layout="constrained")
        draw(figure.subplots(), evaluation)
        figure.savefig(
            stream := BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return Drawing(title, caption, stream.getvalue())


def _short(name: object) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _scores(ax: Any, evaluation: Findings) -> None:
    metric, validations = evaluation.task.metric, evaluation.validations
    methods = [name for name, scores in evaluation.main.scores.items() if metric in scores]
    for k, (validation, color, marker) in enumerate(
        zip(validations, (MAIN, ALERT, NEUTRAL, "black"), "oDs^", strict=False)
    ):
        scores = [validation.scores[name][metric] for name in methods]
        ax.errorbar(
            [score.value for score in scores],
            np.arange(len(methods)) + 0.18 * (k - (len(validations) - 1) / 2),
            xerr=[validation.error_of(score) for score in scores],
            fmt=marker,
            color=color,
            label=validation.split.name,
        )
    ax.set_yticks(range(len(methods)), methods)
    better = "higher" if metric in HIGHER_IS_BETTER else "lower"
    ax.set(xlabel=f"{METRIC_NAMES[metric]} ({better} is better)", ylim=(len(methods) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="x", alpha=0.3)
    if len(validations) > 1:
        ax.figure.legend(loc="outside upper center", ncols=4)


def _first_target(values: Any, n_axes: int) -> Any:
    return values[:, 0] if isinstance(values, np.ndarray) and values.ndim > n_axes else values


def _intervals(evaluation: Findings) -> Any:
    columns = evaluation.main.held_out.columns
    if "lower" not in columns:
        return None
    return np.column_stack([_first_target(columns[end][0], 1) for end in ("lower", "upper")])


def _predictions(ax: Any, evaluation: Findings) -> None:
    y, predicted = evaluation.data.y, evaluation.main.held_out.columns["prediction"][0]
    ends = _intervals(evaluation)
    predicted = _first_target(predicted, 1)
    if ends is not None:  # Folds with too little to train on have no intervals.
        predicted = np.where(np.isnan(ends[:, 0]), np.nan, predicted)
    plot.PredictionDisplay.from_predictions(_first_target(y, 1), predicted, ends, ax=ax)
    if len(names := evaluation.data.origin.label.columns) == 1 or isinstance(y, np.ndarray):
        ax.set(xlabel=f"Predicted {_short(names[0])}", ylabel=f"Actual {_short(names[0])}")


def _calibration(ax: Any, evaluation: Findings) -> None:
    extras = evaluation.main.held_out.extras
    ends = {
        level: _first_target(values[0], 2) for level, values in extras.items() if isinstance(level, float)
    }
    ends[evaluation.coverage] = _intervals(evaluation)
    plot.CalibrationDisplay.from_predictions(_first_target(evaluation.data.y, 1), ends, ax=ax)
    if isinstance(y := evaluation.data.y, np.ndarray) and y.ndim > 1:
        ax.set_ylabel(f"Observed coverage of {_short(evaluation.data.origin.label.columns[0])}")


def _roc(ax: Any, evaluation: Findings) -> None:
    from sklearn.metrics import roc_curve

    task, held_out = evaluation.task, evaluation.main.held_out
    assert isinstance(task, Classes)
    tested = held_out.folds >= 0
    shares, codes = (
        task.probabilities(held_out)["model"][tested],
        np.tile(task.codes, (len(tested), 1))[tested],
    )
    commonest = np.argsort(-np.bincount(codes), kind="stable")[: min(8, len(set(codes)))]
    chosen = [1] if len(task.classes) == 2 else commonest
    lines = [ax.plot(*roc_curve(codes == j, shares[:, j])[:2])[0] for j in chosen]
    ax.plot([0, 1], [0, 1], color=NEUTRAL, linestyle="--", linewidth=1)
    ax.set(
        xlabel=f"Share of other {evaluation.data.noun}s taken for the class",
        ylabel="Share of the class found",
    )
    ax.legend(lines, [_short(task.classes[j]) for j in chosen], loc="lower right")


def _survival(ax: Any, evaluation: Findings) -> None:
    risks, y = evaluation.main.held_out.columns["prediction"][0], evaluation.data.y
    order = np.argsort(risks, kind="stable")[: np.isfinite(risks).sum()]
    for name, color, rows in zip(
        ("Low", "Middle", "High"), (MAIN, NEUTRAL, ALERT), np.array_split(order, 3), strict=True
    ):
        if len(rows):
            times = np.linspace(0, y[rows, 0].max(), 300)
            ax.step(
                times,
                kaplan_meier(y[rows], np.ones(len(rows)), times),
                where="post",
                color=color,
                label=f"{name} risk",
            )
    ax.set(
        xlabel=_short(evaluation.data.origin.label.columns[0]),
        ylabel="Share without the event",
        ylim=(0, 1.02),
    )
    ax.legend(loc="lower left")


def _spread(ax: Any, evaluation: Findings) -> None:
    predicted = evaluation.main.held_out.columns["prediction"][0]
    ax.hist(predicted[np.isfinite(predicted)], bins=30, color=MAIN)
    ax.set(xlabel=f"Predicted {evaluation.property_name}", ylabel=f"{evaluation.data.noun.title()}s")
    ax.locator_params(nbins=5)


def _pit(ax: Any, evaluation: Findings) -> None:
    plot.PitDisplay(levels=evaluation.main.held_out.extras["pit"][0]).plot(ax)


def _shares(of_columns: dict[str, float], ax: Any, _: Findings) -> None:
    names, shares = zip(*list(of_columns.items())[:_MOST_BARS], strict=True)
    ax.barh(range(len(names)), 100 * np.array(shares), color=MAIN, height=0.6)
    ax.set_yticks(range(len(names)), list(map(_short, names)))
    ax.set(xlabel="Share of the weight (%)", ylim=(len(names) - 0.5, -0.5))


def _size_curve(ax: Any, evaluation: Findings) -> None:
    assert evaluation.size_curve is not None
    plot.BagSizeDisplay(evaluation.size_curve).plot(ax)


def drawings(evaluation: Findings) -> Iterator[Drawing]:
    """The figures that apply to this kind of model."""
    figures: list[tuple[str, str, Any]] = [
        ("Beside the baselines", "Held-out scores, with one standard error either way.", _scores)
    ]
    if isinstance(evaluation.task, Numbers):
        figures.append(("Predictions", "Each was made without its label. Lines are intervals.", _predictions))
        if _intervals(evaluation) is not None:
            figures.append(("Intervals", "Below the grey band, they are too narrow.", _calibration))
        if "pit" in evaluation.main.held_out.extras:
            figures.append(("Distributions", "If they are right, the bars end in the grey band.", _pit))
    elif isinstance(evaluation.task, Survival):
        figures.append(("Survival", "Kaplan-Meier curves of the thirds by held-out risk.", _survival))
    elif isinstance(evaluation.task, Classes):
        figures.append(("Ranking", "Held-out ROC curves. Chance is the diagonal.", _roc))
    else:
        figures.append(("Predictions", "How far the held-out predictions differ from one another.", _spread))
    if len(evaluation.shares) > 1 and any(evaluation.shares.values()):
        figures.append(
            (
                "Columns",
                "How far predictions move when a column is scrambled.",
                partial(_shares, evaluation.shares),
            )
        )
    if len(evaluation.spread_shares) > 1 and predicts_spread(evaluation.main):
        caption = "How far the error bars move when a column is scrambled."
        figures.append(("Columns behind the error bars", caption, partial(_shares, evaluation.spread_shares)))
    if evaluation.size_curve is not None:
        figures.append(
            ("More bags or more points?", "Collect whichever still falls at the right.", _size_curve)
        )
    return (_drawn(*figure, evaluation) for figure in figures)
