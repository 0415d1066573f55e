"""The report: one HTML page that loads nothing and runs nothing.

It is built as a tree of elements, so that text from a user's file can only ever be text.
"""

import warnings
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from xml.etree.ElementTree import Element, SubElement, tostring

from bagwise import __version__
from bagwise.evaluation.report.figures import drawings
from bagwise.evaluation.validation import Findings
from bagwise.evaluation.verdict import beats, beats_baselines, effects_rows, score_table, verdict
from bagwise.io.tables.studies.study import headline, uses

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 0 auto;
       max-width: 62rem; padding: 1.5rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.2; margin-bottom: .3rem }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem }
.quiet, figcaption, dd, footer { color: #555 }
.verdict { border-left: .4rem solid #b36b00; background: #fdf6ea; padding: .2rem 1.1rem; margin-top: 1.2rem }
.verdict.good { border-color: #0072b2; background: #eef6fb }
.verdict p:first-child { font-size: 1.2rem; font-weight: 600 }
.wide { overflow-x: auto; margin-bottom: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem 1.4rem .3rem 0; border-bottom: 1px solid #ddd }
th, .wide td { white-space: nowrap }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr));
           gap: 1.5rem }
figure { margin: 0; break-inside: avoid }
figcaption b { display: block; color: #1c1c1c }
img { width: 100%; height: auto }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem }
dd { margin: 0 }
footer { margin-top: 2rem; font-size: .85rem }
"""
_TERMS = {
    "RMSE": "The typical error (root mean square), in the label's units. Lower is better.",
    "MAE": "The mean absolute error. Lower is better.",
    "R2": "The share of the constant's squared error that is gone. 1 is perfect.",
    "CRPS": "How far labels lie from their whole predicted distributions, in their units. Lower is better.",
    "NLL": "How surprising the labels are, given each prediction's error bar. Lower is better.",
    "coverage": "The share of labels inside their intervals.",
    "width": "The mean width of the intervals.",
    "AUC": "How often a bag of a class ranks above one that is not. 0.5 is chance and 1 is perfect.",
    "C-index": "How often the bag with the higher risk has the earlier event. Chance is 0.5.",
    "Brier score": "The squared error of the chances of survival, averaged over time. Lower is better.",
    "accuracy": "The share of bags whose likeliest class is the right one.",
    "log loss": "How surprising the true classes are, given the probabilities. Lower is better.",
    "loss": "The squared error against noisy estimates from a few held-out labels. Only differences matter.",
    "constant": "Ignores every column.",
    "linear": "A ridge regression on the same columns.",
    "one spread for all": "The model's predictions, with the same error bar everywhere.",
    "bag means": "Sees only the mean of each column in a bag.",
    "bag size": "Sees only how many points a bag has.",
    "covariates": "Sees only the columns that have one value a bag.",
}


def _add(parent: Element, tag: str, text: str | None = None, css: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes | ({"class": css} if css else {}))
    element.text = text
    return element


def _add_table(parent: Element, rows: Sequence[Sequence[str]], *, has_header: bool) -> None:
    table = _add(parent, "table")
    for number, cells in enumerate(rows):
        row = _add(table, "tr")
        for position, cell in enumerate(cells):
            if has_header and not number:
                _add(row, "th", cell, scope="col")
            else:
                _add(row, "td", cell) if position else _add(row, "th", cell, scope="row")


def _add_verdict(body: Element, evaluation: Findings) -> None:
    main, metric = evaluation.main, evaluation.task.metric
    is_good = beats_baselines(main, metric) and evaluation.leak is None
    is_good &= all(beats(other, "constant", metric) for other in evaluation.validations[1:])
    box = _add(body, "section", css="verdict good" if is_good else "verdict")
    for sentence in verdict(evaluation):
        _add(box, "p", sentence)
    if evaluation.cautions:
        _add(body, "h2", "Warnings")
    for text in evaluation.cautions:
        _add(body, "p", evaluation.wording(text))


def _add_scores(body: Element, evaluation: Findings) -> None:
    _add(body, "h2", "Held-out scores")
    for validation in evaluation.validations:
        _add(body, "p", f"{validation.split.description}. After ± stands one standard error.", "quiet")
        _add_table(_add(body, "div", css="wide"), score_table(validation), has_header=True)


def _add_figures(body: Element, evaluation: Findings) -> None:
    _add(body, "h2", "Figures")
    grid = _add(body, "div", css="figures")
    with warnings.catch_warnings(action="ignore"):  # About letters that only the browser's fonts have.
        for drawing in drawings(evaluation):
            figure = _add(grid, "figure")
            _add(_add(figure, "figcaption"), "b", drawing.title).tail = drawing.caption
            source = f"data:image/svg+xml;base64,{b64encode(drawing.svg).decode()}"
            _add(figure, "img", src=source, alt=f"{drawing.title}: {drawing.caption}")


def _add_populations(body: Element, evaluation: Findings) -> None:
    """They come from the fit on all the bags, which leaves none to test them on."""
    if not (
        hasattr(evaluation.model, "populations")
        and beats(evaluation.main, "constant", evaluation.task.metric)
    ):
        return
    with (
        suppress(ValueError),
        warnings.catch_warnings(action="ignore"),
    ):  # Too few bags, or nothing but dates.
        if len(found := evaluation.model.populations(evaluation.data.X)):
            _add(body, "h2", "Which points")
            _add(
                body,
                "p",
                "These drive the predictions. Test them on new bags, with explain --by population.",
                "quiet",
            )
            for line in repr(found).splitlines():
                _add(body, "p", line)


def _add_terms(body: Element, evaluation: Findings) -> None:
    _add(body, "h2", "Terms")
    terms, table = _add(body, "dl"), score_table(evaluation.main)
    for term in filter(_TERMS.__contains__, [*table[0], *(row[0] for row in table)]):
        _add(terms, "dt", term)
        _add(terms, "dd", _TERMS[term])


def _title(evaluation: Findings) -> str:
    names, model = evaluation.data.origin.label.columns, evaluation.model
    label = ", ".join(names) if len(names) <= 3 else f"{names[0]} to {names[-1]}"
    what = f"the {evaluation.property_name} of " if hasattr(model, "property") else ""
    return f"Predicting {what}{label}"


def make_page(evaluation: Findings) -> str:
    page = Element("html", lang="en")
    head, body = _add(page, "head"), _add(page, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", _title(evaluation))
    _add(head, "style", _STYLE)
    _add(body, "h1", _title(evaluation))
    _add(body, "p", headline(evaluation.data), "quiet")
    _add_verdict(body, evaluation)
    _add_scores(body, evaluation)
    if hasattr(evaluation.model, "effects"):
        _add(body, "h2", "Which columns matter")
        _add(body, "p", "A p-value is the chance of so large an effect from a column that has none.", "quiet")
        _add_table(_add(body, "div", css="wide"), effects_rows(evaluation.model.effects()), has_header=True)
    _add_figures(body, evaluation)
    _add_populations(body, evaluation)
    _add(body, "h2", "How the columns were used")
    _add_table(
        body, [(use, evaluation.wording(text)) for use, text in uses(evaluation.data)], has_header=False
    )
    _add_terms(body, evaluation)
    _add(body, "footer", f"{type(evaluation.model).__name__}, bagwise {__version__}")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"
