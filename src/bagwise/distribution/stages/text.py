"""Short text, such as remarks or receptor sequences, as counts of its words or character n-grams."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from bagwise.data.arrays import Ints
from bagwise.data.bags import Bags
from bagwise.data.encoder import MAX_INDICATORS
from bagwise.distribution.stages.base import find_column, with_points
from bagwise.predictors.base import require

_MOST_TOKENS, _MOST_TEXTS, _MOST_CELLS = 200, 20_000, 2**26
# A column is text if this share of its values stand in one bag alone, so that new bags will bring new ones.
_NEW = 0.3


def _counter(words: bool, **options: Any) -> CountVectorizer:
    shape = (
        {"token_pattern": r"\w+"}
        if words
        else {"analyzer": "char", "ngram_range": (1, 3), "lowercase": False}
    )
    return CountVectorizer(dtype=np.float32, **shape, **options)


@dataclass(frozen=True)
class Text:
    """A `column` becomes the counts of some `tokens`, which are `words` or else runs of 1 to 3 characters."""

    column: str
    words: bool
    tokens: tuple[str, ...]

    def __post_init__(self) -> None:
        require(len(set(self.tokens)) == len(self.tokens) > 0, self, "tokens")

    def apply(self, bags: Bags, owner: str) -> tuple[Bags, Ints]:
        j = find_column(bags, self.column, owner)
        texts, codes = [*bags.columns[j].categories, ""], np.nan_to_num(bags.points[:, j], nan=-1).astype(int)
        if len(texts) == 1 and not np.isnan(bags.points[:, j]).all():
            raise ValueError(f"Column {self.column!r} holds numbers where text is expected: convert it.")
        used, codes = np.unique(codes, return_inverse=True)
        counts = _counter(self.words, vocabulary=self.tokens).transform([texts[k] for k in used])
        names = [f"{self.column} has {token!r}" for token in self.tokens]
        return with_points(bags, j, names, counts[codes].toarray()), np.arange(len(codes))


def plan_text(bags: Bags) -> list[Text]:
    """The commonest tokens of each column of text. Numbered codes such as P0042 are no text."""
    owners, found = np.repeat(np.arange(len(bags)), bags.sizes), []
    for j, column in enumerate(bags.columns):
        if len(column.categories) <= MAX_INDICATORS or column.unit:
            continue
        known = ~np.isnan(bags.points[:, j])
        codes = bags.points[known, j].astype(np.int64)
        pairs = np.unique(codes * len(bags) + owners[known])
        n_bags = np.bincount(pairs // len(bags), minlength=len(column.categories))
        texts = [column.categories[k] for k in np.flatnonzero(n_bags)[:: 1 + len(n_bags) // _MOST_TEXTS]]
        if len(texts) <= MAX_INDICATORS or np.mean(n_bags[pairs // len(bags)] == 1) < _NEW:
            continue
        if (
            np.mean([2 * sum(map(str.isdigit, text)) < sum(map(str.isalpha, text)) >= 4 for text in texts])
            < 0.5
        ):
            continue
        words = bool(np.mean([" " in text for text in texts]) > 0.5)
        most = int(np.clip(_MOST_CELLS // len(owners), 20, _MOST_TOKENS))
        tokens = _counter(words, max_features=most, binary=True).fit(texts).get_feature_names_out()
        found.append(Text(column.name, words, tuple(map(str, tokens))))
    return found
