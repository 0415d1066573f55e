"""What was read, and which column is used as what."""

from collections import defaultdict
from typing import Any

import numpy as np

from bagwise.cli.reading.cells import show_id
from bagwise.cli.reading.dataset import Loaded
from bagwise.cli.terminal import aligned
from bagwise.io.columns import kind_of
from bagwise.io.sheet import counted, listing

_KINDS = {"number": "numbers", "category": "categories", "date": "dates", "list": "lists of numbers"}


def account(loaded: Loaded) -> dict[str, Any]:
    """The facts, as `evaluate --json` gives them."""
    data, reading = loaded.data, loaded.reading
    tables, label = reading.tables, reading.label
    facts: dict[str, Any] = {"file": str(tables.points.path), "n_rows": tables.n_rows}
    if data.has_bags:
        sizes = data.X.sizes
        facts["n_bags"] = len(data) + loaded.skipped.height
        facts["sampled"] = reading.sampled
        facts["bag_sizes"] = {
            "min": int(sizes.min()),
            "median": float(np.median(sizes)),
            "max": int(sizes.max()),
        }
    facts |= {"n_used": len(data), "n_unlabeled": loaded.skipped.height}
    facts["roles"] = {"bag": list(tables.keys), label.form: list(label.columns), **reading.roles}
    if label.classes and isinstance(data.y, np.ndarray):
        classes, counts = np.unique(data.y, return_counts=True)
        facts["classes"] = dict(zip(classes.tolist(), counts.tolist(), strict=True))
    facts["features"] = {column.name: kind_of(column) for column in reading.choice.used}
    return facts | {"covariates": reading.choice.covariates, "left_out": reading.choice.left_out}


def headline(loaded: Loaded) -> str:
    facts = account(loaded)
    text = f"Read {counted(facts['n_rows'], 'row')} from {facts['file']}"
    if loaded.data.has_bags:
        low, high = facts["bag_sizes"]["min"], facts["bag_sizes"]["max"]
        text += (
            f": {counted(facts['n_bags'], 'bag')} of {f'{low:,} to ' * (low < high)}{counted(high, 'point')}"
        )
    elif facts["n_used"] + facts["n_unlabeled"] < facts["n_rows"]:
        text += f", and drew {facts['n_used']:,} to learn from"
    if facts["n_unlabeled"]:
        text += f". Skipped {counted(facts['n_unlabeled'], loaded.data.noun)} without a label"
        if loaded.data.has_bags:
            text += f", such as {listing(map(show_id, loaded.skipped[:3].rows()))}"
    return text + "."


def uses(loaded: Loaded) -> list[tuple[str, str]]:
    """Each use of columns, with their names."""
    facts = account(loaded)
    lines = [(role, _names(names)) for role, names in facts["roles"].items() if names]
    if loaded.reading.point_weight or facts.get("sampled") is False:
        kinds = ("exact mixtures (if not, give --sampled)", "samples (if they are complete, give --exact)")
        lines.append(("bags are", kinds[facts["sampled"]]))
    if "classes" in facts:
        lines.append(("classes", _names([f"{name} ({n:,})" for name, n in facts["classes"].items()])))
    by_kind, by_reason = _inverted(facts["features"]), _inverted(facts["left_out"])
    lines += [(_KINDS[kind], _names(by_kind[kind])) for kind in _KINDS if kind in by_kind]
    lines += [("covariates", _names(facts["covariates"]))] * bool(facts["covariates"])
    return lines + [("left out", f"{_names(names)} ({reason})") for reason, names in by_reason.items()]


def describe(loaded: Loaded) -> str:
    return f"{headline(loaded)}\n{aligned(uses(loaded))}"


def _inverted(mapping: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, value in mapping.items():
        names[value].append(name)
    return names


def _names(names: list[str], limit: int = 30) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
