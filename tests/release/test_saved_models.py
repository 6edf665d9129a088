from pathlib import Path

import pytest
import torch

from lfr import api
from lfr.core.errors import InputError
from tests.release import saved_models
from tests.robustness.models import small_data

FOLDER = Path(saved_models.__file__).parent / "d73b887"


@pytest.mark.parametrize("name", saved_models.CASES)
def test_a_released_file_gives_the_logits_that_it_gave(name, tmp_path):
    defense, backbone = saved_models.CASES[name]
    own = backbone() if callable(backbone) else None
    model = api.load(FOLDER / f"{name}.pt", own)
    model.save(tmp_path / "again.pt")
    assert model.defense == defense
    expected = torch.load(FOLDER / "logits.pt")[name]
    for loaded in (model, api.load(tmp_path / "again.pt", own)):
        logits = [loaded(small_data().x, edges) for edges in saved_models.graphs(name)]
        torch.testing.assert_close(torch.stack(logits), expected, atol=2e-3, rtol=1e-3)


def test_a_released_file_that_predicts_with_labels_refuses_nodes_in_another_order():
    data = small_data().subgraph(torch.randperm(150, generator=torch.Generator().manual_seed(0)))
    with pytest.raises(InputError, match="in their order"):
        api.load(FOLDER / "lfr_robust.pt")(data.x, data.edge_index)
    assert api.load(FOLDER / "lfr.pt")(data.x, data.edge_index).shape == (150, 3)
