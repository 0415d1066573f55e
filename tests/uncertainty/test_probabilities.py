import numpy as np
import pytest

from bagwise.uncertainty.probabilities import fit_probability_map


@pytest.mark.parametrize("boldness", [1, 0.5])
def test_true_probabilities_are_recovered_from_right_and_from_timid_shares(boldness):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(3), 3000)
    shares = 1 / 3 + boldness * (truth - 1 / 3)
    fitted = fit_probability_map(shares, rng.multinomial(1, truth).astype(float), np.ones(3000))
    assert np.abs(fitted.apply(shares) - truth).mean() < 0.025
