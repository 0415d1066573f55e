"""The method by which a model of bags tells those that it should not be trusted on."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from bagwise.data.arrays import Floats
from bagwise.distribution.familiarity import Familiarity


class FamiliarityMixin:
    # Files of format 1 have none.
    familiarity_: Familiarity | None = None

    def _profiles(self, X: Any) -> Floats:
        raise NotImplementedError

    def familiarity(self, X: Any) -> Floats:
        """A conformal p-value for each bag, which is small if it is unlike the training bags.

        Of bags like those, about 5% get 0.05 or less. With n training bags it is at least 1 / (n + 1). It
        judges the columns' means, spreads and deciles, so it also flags a bag that is merely far smaller.
        """
        check_is_fitted(self)
        if self.familiarity_ is None:
            raise ValueError("This model is from a file of format 1, which has no familiarity. Fit it again.")
        return self.familiarity_.p_values(self._profiles(X))
