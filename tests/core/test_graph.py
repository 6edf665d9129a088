from dataclasses import replace

import numpy as np

from lfr.core.graph import Flips


def test_a_feature_flip_changes_one_entry(graph):
    x = graph.features * 2.5
    (node, feature), *_ = np.argwhere(x.toarray())
    empty = np.flatnonzero(x.toarray()[3] == 0)[0]
    flips = Flips(np.zeros(0), np.array([[node, feature], [3, empty]]))
    expected = x.toarray()
    expected[node, feature], expected[3, empty] = 0, 1
    np.testing.assert_array_equal(
        replace(graph, features=x).flip(flips).features.toarray(), expected
    )
