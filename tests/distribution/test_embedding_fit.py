import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from bagwise import MeanEmbedding
from tests.literal import mean_task

BAGS, Y = mean_task([12] * 30)


def test_routed_groups_give_the_scores_that_unrouted_ones_do():
    pipeline, groups = make_pipeline(MeanEmbedding(n_components=32), Ridge()), np.arange(30) // 3
    expected = cross_val_score(pipeline, BAGS, Y, groups=groups, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        routed = cross_val_score(pipeline, BAGS, Y, params={"groups": groups}, cv=GroupKFold(3))
    assert_array_equal(routed, expected)


def test_a_failed_refit_leaves_the_earlier_embedding():
    model = MeanEmbedding(n_components=32).fit(BAGS)
    expected = model.transform(BAGS)
    with pytest.raises(ValueError, match="bandwidth"):
        model.set_params(bandwidth=-1).fit([5 * bag for bag in BAGS])
    assert_array_equal(model.transform(BAGS), expected)
