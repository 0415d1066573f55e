"""What the scores mean, in plain sentences."""

from typing import Any

import numpy as np

from bagwise.data.equality import equal_rows
from bagwise.data.table import as_table
from bagwise.evaluation.scores import HIGHER_IS_BETTER, NEGLIGIBLE
from bagwise.evaluation.tasks import EVEN_SPREAD
from bagwise.evaluation.validation import CrossValidated, Findings
from bagwise.io.tables.names import counted, listing

METRIC_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "crps": "CRPS",
    "nll": "NLL",
    "auc": "AUC",
    "c_index": "C-index",
    "brier": "Brier score",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "loss": "loss",
    "coverage": "coverage",
    "width": "width",
}
_BASELINES = {
    "constant": "a constant",
    "linear": "a linear model",
    "bag means": "the bags' means",
    "bag size": "the bags' sizes alone",
    "covariates": "the covariates alone",
}
_DOMINANT_SHARE = 0.5


def number(value: float, error: float | None = None) -> str:
    """Three digits; or the value and its error, as far as the error's second digit."""
    if error is not None and error <= 1e-9 * abs(value):
        return f"{value:.3g}"
    reference = abs(error or value / 10)
    if not np.isfinite(reference) or not reference:
        return f"{value:.3g}"
    places = 1 - int(np.floor(np.log10(max(reference, abs(value) * 1e-4))))
    form = f",.{max(places, 0)}f" if -8 < places < 8 else ".3g"
    return f"{value:{form}}" + ("" if error is None else f" ± {error:{form}}")


def _lead(validation: CrossValidated, first: str, second: str, metric: str) -> float:
    """By how much the first method's score is the better."""
    gap = validation.scores[first][metric].value - validation.scores[second][metric].value
    return gap if metric in HIGHER_IS_BETTER else -gap


def _baselines(validation: CrossValidated, metric: str) -> list[str]:
    """The best first."""
    names = [name for name in validation.scores if name in _BASELINES]
    return sorted(names, key=lambda name: _lead(validation, "constant", name, metric))


def best_baseline(validation: CrossValidated, metric: str) -> str:
    return _baselines(validation, metric)[0]


def beats(validation: CrossValidated, rival: str, metric: str, method: str = "model") -> bool:
    """Cross-validated AUCs vary more than their errors say, so the probabilities must be no worse either."""
    scores = validation.scores
    sound = metric != "auc" or scores[method]["log_loss"].value <= scores["constant"]["log_loss"].value
    return sound and validation.is_better(method, rival, metric)


def beats_baselines(validation: CrossValidated, metric: str) -> bool:
    return all(beats(validation, name, metric) for name in _baselines(validation, metric))


def predicts_spread(validation: CrossValidated) -> bool:
    """Whether the error bars beat one for all, or if the means are no use, the distributions one for all."""
    if EVEN_SPREAD in validation.scores and validation.is_better("model", EVEN_SPREAD, "nll"):
        return True
    return _wins_by_crps(validation) and not validation.is_better("model", "constant", "rmse")


def _wins_by_crps(validation: CrossValidated) -> bool:
    return "crps" in validation.scores["constant"] and validation.is_better("model", "constant", "crps")


def _against_even_spread(validation: CrossValidated) -> str:
    return _against(
        validation, *(("constant", "crps") if _wins_by_crps(validation) else (EVEN_SPREAD, "nll"))
    )


def effects_rows(effects: dict[str, list[Any]], most: int = 12) -> list[list[str]]:
    """A row of headings, and a row for each of the clearest effects."""
    rows = [
        [name, f"{share:.0%}", "not testable" if np.isnan(p) else "< 0.0001" if p < 1e-4 else f"{p:.2g}"]
        for name, share, p in zip(*effects.values(), strict=True)
    ]
    return [["Effect of", "importance", "p-value"], *rows[:most]]


def _on_effects(evaluation: Findings) -> list[str]:
    """By Holm's method, which calls any idle column real in one study of twenty at most."""
    if not hasattr(evaluation.model, "effects"):
        return []
    table = evaluation.model.effects()
    p_values = np.array(table["p_value"])[~np.isnan(table["p_value"])]
    n_real = int(np.logical_and.accumulate(p_values * np.arange(len(p_values), 0, -1) < 0.05).sum())
    verb = f"change{'s' * (n_real < 2)} the {evaluation.property_name} beyond doubt"
    subject = listing(table["column"][:n_real]) if n_real else "No column"
    return [f"{subject} {verb}, allowing for the {counted(len(p_values), 'column')} tested."] * bool(
        len(p_values)
    )


def dominant_column(evaluation: Findings) -> str | None:
    """The column with most of the weight, if there are others and the model has learned anything."""
    shares = evaluation.shares
    learned = beats(evaluation.main, "constant", evaluation.task.metric)
    return next(
        (name for name in shares if learned and len(shares) > 1 and shares[name] > _DOMINANT_SHARE), None
    )


def verdict(evaluation: Findings) -> list[str]:
    """The first sentence says whether the model beats the baselines."""
    sentences = [_against_baselines(evaluation.main, evaluation.task.metric)]
    sentences += [] if evaluation.confound is None else [str(evaluation.confound)]
    sentences += [_on_other_split(evaluation, other) for other in evaluation.validations[1:]]
    if len(outliers := evaluation.main.split.outliers):
        places = ", ".join(map(evaluation.data.name_of, outliers[:3])) + ", ..." * (len(outliers) > 3)
        sentences.append(
            f"The scores leave out {counted(len(outliers), 'outlying label')}, as the fit does: {places}."
        )
    sentences += [*_on_largest_error(evaluation), *_on_intervals(evaluation), *_on_effects(evaluation)]
    if evaluation.task.metric == "loss" and not _has_replicates(evaluation):
        sentences.append(
            "With one label a row, the loss compares neighbouring rows, whose means differ too. That favours "
            "overestimates of a spread, so take it as a rough check."
        )
    if evaluation.leak is not None:
        sentences.insert(1, str(evaluation.leak))
    elif dominant_column(evaluation) is not None:
        sentences.append(_on_dominance(evaluation.shares))
    sentences += [] if evaluation.size_curve is None else [evaluation.size_curve.advice]
    return list(map(evaluation.wording, sentences))


def _on_dominance(shares: dict[str, float]) -> str:
    (first, largest), (second, next_largest) = list(shares.items())[:2]
    text = f"The model leans mostly on {first!r} ({largest:.0%} of the weight)"
    text += f" and {second!r} ({next_largest:.0%})" * (next_largest > 1 / 3)
    return f"{text}, which must be known when you need a prediction."


def _on_largest_error(evaluation: Findings) -> list[str]:
    """An RMSE that is mostly one item's says little about the others."""
    rmse = evaluation.main.scores["model"].get("rmse")
    if rmse is None or rmse.basis is None or rmse.basis.terms.max() <= rmse.basis.value / 2:
        return []
    item, terms = int(rmse.basis.terms.argmax()), rmse.basis.terms
    share, place = terms[item] / terms.sum(), evaluation.data.name_of(item)
    return [
        f"Of the model's squared error, {share:.0%} is at {place}, so the RMSE says little about the rest."
    ]


def _has_replicates(evaluation: Findings) -> bool:
    data = evaluation.data
    if not isinstance(data.y, np.ndarray) or data.replicates is not None:
        return True
    return not data.has_bags and equal_rows(as_table(data.X).values).max() + 1 < 0.95 * len(data)


def _against(validation: CrossValidated, baseline: str, metric: str) -> str:
    ours, theirs = (number(validation.scores[name][metric].value) for name in ("model", baseline))
    return f"{METRIC_NAMES[metric]} {ours} against {theirs}"


def _more_needed(validation: CrossValidated) -> str:
    return (
        f"it would take more {'groups' if validation.split.name == 'grouped' else 'data'} to rule out chance"
    )


def _relation(validation: CrossValidated, baseline: str, metric: str) -> str:
    """How the model stands to a baseline that it does not beat. Not knowing is not being level."""
    rival = f"{_BASELINES[baseline]} ({number(validation.scores[baseline][metric].value)})"
    if validation.is_level("model", baseline, metric):
        return f"is level with {rival}"
    if validation.is_better(baseline, "model", metric):
        return f"does worse than {rival}"
    lead = _lead(validation, "model", baseline, metric)
    if abs(lead) <= NEGLIGIBLE * abs(validation.scores[baseline][metric].value):
        return f"these data cannot tell it from {rival}"
    if lead > 0:
        return f"only looks better than {rival}: {_more_needed(validation)}"
    return f"looks worse than {rival}, though {_more_needed(validation)}"


def _on_doubt(validation: CrossValidated, metric: str) -> str:
    """What else there is to say of a model that does not beat the constant."""
    best, scores = best_baseline(validation, metric), validation.scores
    ours, theirs = (scores[name][metric].value for name in ("model", "constant"))
    if beats(validation, "constant", metric, best):
        return (
            f"Yet {_BASELINES[best]} can ({number(scores[best][metric].value)}), so the columns are of use."
        )
    if predicts_spread(validation):
        return f"Yet the columns are of use for its error bars ({_against_even_spread(validation)})."
    if ours > 0.65 if metric in HIGHER_IS_BETTER else ours < 0.9 * theirs:
        return f"It looks better, but {_more_needed(validation)}."
    if metric == "loss":
        return "A few labels say little about a property, so the noise may hide a real gain."
    return "These data do not show that the columns are of use."


def _against_baselines(validation: CrossValidated, metric: str) -> str:
    baselines, scores = _baselines(validation, metric), _against(validation, "constant", metric)
    unbeaten = [name for name in baselines if not beats(validation, name, metric)]
    if "constant" in unbeaten:
        # An AUC below a half is what cross-validation makes of noise, and no harm.
        harms = metric not in HIGHER_IS_BETTER and validation.is_better("constant", "model", metric)
        harms = harms and not validation.is_level("model", "constant", metric)
        claim = "does worse than a constant" if harms else "does not beat a constant beyond doubt"
        return f"The model {claim}: {scores}. {_on_doubt(validation, metric)}"
    if unbeaten:
        return f"The model beats a constant ({scores}) but {_relation(validation, unbeaten[0], metric)}."
    if len(baselines) == 1:
        return f"The model beats a constant: {scores}."
    scores = _against(validation, baselines[0], metric)
    return f"The model beats every baseline: {scores} for the best of them, {_BASELINES[baselines[0]]}."


def _on_intervals(evaluation: Findings) -> list[str]:
    main, promised = evaluation.main, evaluation.coverage
    if (covered := main.scores["model"].get("coverage")) is None:
        too_few = f"There are too few labels to check {100 * promised:g}% intervals. Try a lower --interval."
        return [too_few] * (evaluation.task.metric == "rmse" and hasattr(evaluation.model, "predict_table"))
    text = f"Its {100 * promised:g}% intervals held {covered.value:.0%} of the held-out labels"
    is_short = covered.value + 2 * main.error_of(covered) < promised - 0.01
    sentences = [text + (", so they are too narrow." if is_short else ".")]
    if predicts_spread(main):
        first = list(evaluation.spread_shares)[:1] if len(evaluation.spread_shares) > 1 else []
        by = "".join(f", mostly by {name!r}" for name in first)
        sentences.append(f"It tells which {evaluation.data.noun}s are more uncertain than others{by}.")
    return sentences


def _on_other_split(evaluation: Findings, other: CrossValidated) -> str:
    metric, ours = evaluation.task.metric, other.scores["model"]
    subject = repr(other.split.subject)
    where, option = {
        "forward": ("later times", "--time"),
        "blocked": ("unseen regions", "--group and a column of regions"),
        "grouped": (f"new values of {subject}", f"--group {subject}"),
    }[other.split.name]
    text = (
        f"On {where}, {METRIC_NAMES[metric]} is {number(ours[metric].value)} "
        f"(shuffled: {number(evaluation.main.scores['model'][metric].value)})"
    )
    if "coverage" in ours:
        text += f" and the intervals hold {ours['coverage'].value:.0%}"
    if not beats(other, "constant", metric):
        text += "; that is not clearly better than a constant"
    return f"{text}. If you will predict for {where}, go by these figures, and fit with {option}."


def _cell(metric: str, value: float, error: float) -> str:
    is_share = metric in (*HIGHER_IS_BETTER, "coverage")
    return (
        f"{value:z.3f} ± {error:.3f}"
        if is_share and error > 1e-9 and abs(value) < 10
        else number(value, error)
    )


def score_table(validation: CrossValidated) -> list[list[str]]:
    """A row of headings, and a row for each method."""
    metrics = list(validation.scores["model"])
    rows = [["", *(METRIC_NAMES[metric] for metric in metrics)]]
    for method, scores in validation.scores.items():
        cells = {
            metric: _cell(metric, score.value, validation.error_of(score)) for metric, score in scores.items()
        }
        rows.append([method, *(cells.get(metric, "") for metric in metrics)])
    return rows
