import pytest
import torch

from lfr import api
from lfr.attacks import PGD, RandomFlips
from lfr.defenses import GARNET, STRG, NoDefense
from lfr.models import GCN, GPRGNN, RobustGCN
from tests.robustness.models import Two, small_data

DEFENSES = [GARNET(dimensions=10, neighbours=8), STRG(hidden=16, epochs=10)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defense", "backbone"),
    [
        *((defense, backbone) for defense in DEFENSES for backbone in (GCN(hidden=8), None)),
        *((NoDefense(), backbone(hidden=8)) for backbone in (GPRGNN, RobustGCN)),
    ],
    ids=lambda method: type(method).__name__,
)
def test_it_is_saved_without_labels_meets_another_graph_and_is_audited(defense, backbone, tmp_path):
    data = small_data()
    result = api.defend(data, defense, backbone or Two(), epochs=15)
    result.model.save(tmp_path / "model.pt")
    loaded = api.load(tmp_path / "model.pt", None if backbone else Two())
    assert torch.equal(loaded(data.x, data.edge_index), result.logits)
    assert not {"labels", "logits"} & loaded.get_extra_state().keys()
    assert result.edge_scores.shape == (data.num_edges,)
    assert (loaded.hops is None) == (isinstance(defense, GARNET) or backbone is None)
    other = api.attack(data, RandomFlips())
    assert not torch.equal(loaded(other.x, other.edge_index), result.logits)
    audit = api.evaluate(loaded, data, [0.2], attacks=[PGD(epochs=8, block_size=1000)])
    assert audit.worst[0.2] < audit.clean
