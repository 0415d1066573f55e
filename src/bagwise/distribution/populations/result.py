"""What `populations` returns."""

from dataclasses import dataclass
from typing import Any

from bagwise.data.arrays import Floats, Ints
from bagwise.data.table import Table


@dataclass(frozen=True, repr=False)
class Populations:
    """Groups of points that drive a model's predictions. `plot.PopulationDisplay` draws one.

    Attributes
    ----------
    table : dict
        A row for each population, the strongest first. "description" defines it by its "markers", a list of a
        few columns. "share" is its mean share of a bag, and "correlation" that of its share with the
        prediction. "p_value" tests the share against the labels by ranks, and is NaN without them.
    shares : array of shape (n_bags, n_populations)
    labels : list of arrays
        For each bag, each point's row of the table, or -1.
    predictions, y : arrays of shape (n_bags,)
        The output that was explained, and the labels as numbers that rise with it, or None.
    sides : tuple of str
        For a class, what 0 and 1 stand for.
    points, point_labels
        A sample of the points and their rows of the table, for figures.
    """

    table: dict[str, list[Any]]
    shares: Floats
    labels: list[Ints]
    predictions: Floats
    y: Floats | None
    points: Table
    point_labels: Ints
    sides: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.shares.shape[1]

    def __repr__(self) -> str:
        rows = zip(
            *(self.table[name] for name in ("description", "share", "correlation", "p_value")), strict=True
        )
        lines = [
            f"{k}: {text}; {100 * share:.2g}% of a bag; {'raises' if r > 0 else 'lowers'} the prediction"
            + (f"; p = {p:.2g}" if p == p else "")
            for k, (text, share, r, p) in enumerate(rows)
        ]
        return "\n".join(lines) or "No population stands out."
