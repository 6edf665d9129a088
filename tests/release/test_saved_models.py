from pathlib import Path

import pytest
import torch

from lfr import api
from lfr.core.errors import InputError
from tests.release import saved_models
from tests.robustness.models import small_data

FORMAT_1, FORMAT_2 = (Path(saved_models.__file__).parent / name for name in ("d73b887", "46bd73c"))
FILES = [path for folder in (FORMAT_1, FORMAT_2) for path in sorted(folder.glob("*.pt"))]


@pytest.mark.parametrize(
    "path",
    [path for path in FILES if path.stem != "logits"],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_released_file_gives_the_logits_that_it_gave(path, tmp_path):
    case = saved_models.CASES[path.stem]
    model = api.load(path, case.module(), prepare=case.prepare)
    model.save(tmp_path / "again.pt")
    assert model.defense == case.defense
    expected = torch.load(path.with_name("logits.pt"))[path.stem]
    for loaded in (model, api.load(tmp_path / "again.pt", case.module(), prepare=case.prepare)):
        logits = [loaded(graph) for graph in case.graphs()]
        torch.testing.assert_close(torch.stack(logits), expected, atol=2e-3, rtol=1e-3)


def test_a_released_file_that_predicts_with_labels_refuses_nodes_in_another_order():
    data = small_data().subgraph(torch.randperm(150, generator=torch.Generator().manual_seed(0)))
    with pytest.raises(InputError, match="in their order"):
        api.load(FORMAT_1 / "lfr_robust.pt")(data.x, data.edge_index)
    assert api.load(FORMAT_1 / "lfr.pt")(data.x, data.edge_index).shape == (150, 3)


@pytest.mark.parametrize("name", ["lfr_screen", "lfr_robust", "lfr_certified"])
def test_a_released_file_finds_its_nodes_in_any_order(name):
    order = torch.randperm(150, generator=torch.Generator().manual_seed(0))
    logits = api.load(FORMAT_2 / f"{name}.pt")(small_data().subgraph(order))
    expected = torch.load(FORMAT_2 / "logits.pt")[name][0, order]
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["none", "jaccard_own", "lfr_certified"])
def test_a_released_file_keeps_its_hops(name):
    model = api.load(FORMAT_2 / f"{name}.pt", saved_models.CASES[name].module())
    assert model.hops == (1 if name == "lfr_certified" else 3)
    expected = torch.load(FORMAT_2 / "logits.pt")[name][0, [70, 99]]
    torch.testing.assert_close(model.score([70, 99], small_data()), expected, atol=2e-3, rtol=1e-3)
