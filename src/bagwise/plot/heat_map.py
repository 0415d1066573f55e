"""The scores of one bag's points, where those lie."""

from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from bagwise.data.source import as_source
from bagwise.plot.display import Display
from bagwise.plot.explanations import of_output


class HeatMapDisplay(Display):
    """Tiles or cells at their coordinates, red where they raise the prediction and blue where they lower it.

    Parameters
    ----------
    coordinates : array of shape (n_points, 2)
        As in an image: the second grows downwards.
    scores : array of shape (n_points,)
    score_name : str

    Attributes
    ----------
    tiles_ : PolyCollection
    colorbar_ : Colorbar

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = HeatMapDisplay(coordinates=[[0, 0], [256, 0]], scores=[0.1, 0.9]).plot(Figure().subplots())
    >>> display.tiles_.get_array().tolist()
    [0.1, 0.9]
    """

    def __init__(self, *, coordinates: Any, scores: Any, score_name: str = "Score") -> None:
        self.coordinates, self.scores = np.asarray(coordinates, float), np.asarray(scores, float)
        if self.coordinates.shape != (len(self.scores), 2) or not np.isfinite(self.coordinates).all():
            raise ValueError(
                f"Expected two coordinates for each of {len(self.scores)} points, with none missing."
            )
        self.score_name = score_name

    def plot(self, ax: Any = None, **style: Any) -> Self:
        """Draw squares as wide as neighbours are usually apart. Further keywords go to `PolyCollection`."""
        from matplotlib.collections import PolyCollection
        from matplotlib.colors import CenteredNorm

        ax, places = self._open(ax, "", ""), np.unique(self.coordinates, axis=0)
        side = np.median(KDTree(places).query(places, 2)[0][:, 1]) if len(places) > 1 else 1.0
        center = float(np.median(self.scores))
        order = np.argsort(np.abs(self.scores - center).round(12), kind="stable")
        squares = self.coordinates[order, None] + side / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        style = {
            "cmap": "coolwarm",
            "norm": CenteredNorm(center),
            "linewidths": 0,
            "rasterized": True,
            **style,
        }
        self.tiles_ = ax.add_collection(PolyCollection(list(squares), array=self.scores[order], **style))
        ax.autoscale()
        ax.set(aspect="equal", ylim=sorted(ax.get_ylim(), reverse=True))
        self.colorbar_ = ax.figure.colorbar(self.tiles_, ax=ax)
        self.colorbar_.set_label(self.score_name, parse_math=False)
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        bags: Any,
        bag: int = 0,
        *,
        coordinates: Any = None,
        output: Any = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw `estimator.explain` for the bag at this position, at its own or the given `coordinates`.

        `output` is as for `ExplanationDisplay`.
        """
        one = as_source(bags).take(np.array([bag]))
        if (coordinates := getattr(one, "coordinates", None) if coordinates is None else coordinates) is None:
            raise ValueError(
                "These bags have no coordinates. They come from files of embeddings, or from AnnData."
            )
        scores, name = of_output(estimator, estimator.explain(one)[0], output)
        display = cls(coordinates=coordinates, scores=scores, score_name=name).plot(ax, **options)
        display.ax_.set_title(str(one.ids[0]), parse_math=False)
        return display
