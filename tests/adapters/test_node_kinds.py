"""On a graph of users and items, a flip joins a user and an item."""

import pytest
import torch

from lfr import api
from lfr.attacks import DICE, GRBCD, PGD, PRBCD, MetaPGD, Mettack, Nettack, Probe, RandomFlips
from lfr.attacks.base import RatedAttack
from lfr.core.errors import InputError
from lfr.core.graph import Flips
from tests.robustness.toy import SIZE, toy_data, trained

IS_ITEM = torch.arange(SIZE) >= 100
QUICK = {"epochs": 3, "block_size": 1000}


def bipartite(*types):
    data = toy_data()
    source, target = IS_ITEM[data.edge_index]
    data.edge_index = data.edge_index[:, source != target]
    given = {"node_type": IS_ITEM.long(), "edge_type": IS_ITEM[data.edge_index[0]].long()}
    return data.update({name: given[name] for name in types})


@pytest.mark.slow
@pytest.mark.parametrize("types", [["node_type"], ["edge_type"]], ids=str)
@pytest.mark.parametrize(
    "method",
    [
        *(kind(**QUICK) for kind in (PGD, GRBCD, PRBCD, MetaPGD)),
        *(RandomFlips(), DICE(), Mettack(steps=3), Probe(queries=3), Nettack(budget=4)),
    ],
    ids=lambda method: type(method).__name__,
)
def test_every_attack_joins_only_kinds_that_the_graph_joins(method, types):
    target = 0 if isinstance(method, Nettack) else None
    poisoned = api.attack(bipartite(*types), method, target=target)
    assert len(poisoned.flips) >= 4
    source, target = IS_ITEM[poisoned.edge_index]
    assert (source != target).all()
    if "edge_type" in types:
        assert torch.equal(poisoned.edge_type, source.long())


def test_a_kind_that_goes_one_way_is_inserted_that_way():
    data = bipartite("node_type")
    data.edge_index = data.edge_index[:, IS_ITEM[data.edge_index[1]]]
    found = api.evaluate(trained(), data, [0.2], effort=0.05, progress=False)
    assert found.worst[0.2] < found.clean
    assert IS_ITEM[found.attacked(0.2).edge_index].tolist() == [
        [value] * found.attacked(0.2).num_edges for value in (False, True)
    ]


def test_a_callers_attack_that_joins_other_kinds_is_stopped():
    class TwoUsers(RatedAttack):
        def perturb(self, context):
            return Flips.of([(0, 1)])

    with pytest.raises(InputError, match="may_insert"):
        api.attack(bipartite("node_type"), TwoUsers())
