"""Every block of every page runs, and gives what the page says that it does."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from lfr import api
from lfr.attacks import RandomFlips
from lfr.models import GCN
from tests.docs.reader import blocks
from tests.helpers import PLUG_INS, ROOT
from tests.robustness.models import small_data

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
QUICK = ("docs/deploy.md", "docs/hooks.md", "docs/large.md")


def readme(names):
    lines = pd.read_csv("outputs/tables/wide/table_03.csv")
    assert "Cora" in [*lines.Dataset]


def tutorial(names):
    assert "gain over Jaccard" in Path("outputs/mine/tables/comparison.md").read_text()
    assert names["audit"].worst[0.1] < names["audit"].clean
    data = names["data"]
    assert torch.equal(names["deployed"](data.x, data.edge_index), names["safer"].logits)


def extending(names):
    cell = names["cell"]
    assert names["points"].shape == (cell.data.num_nodes, 2)
    assert Path("inside.png").is_file()
    accuracy = names["is_right"][cell.data.test_mask].float().mean()
    assert accuracy == pytest.approx(names["row"].accuracy)
    table = pd.read_csv("outputs/tables/metattack.csv").set_index(["column", "rate"])
    assert table.status["Purifier", "5 %"] == "ok"


def audit(names):
    assert names["audit"].attacked(0.05).edge_weight.max() <= 0.5  # it has been through GCNNorm
    assert names["links"].metric == "roc_auc"


def deploy(names):
    torch.testing.assert_close(names["logits"], names["result"].logits[[7, 8]])
    assert len(names["poisoned"].flips) == int(0.02 * names["data"].num_edges / 2)


def data(names):
    theirs = api.results("outputs/theirs").accuracy.item()
    assert api.results("outputs").query("attack == 'Theirs'").accuracy.item() == theirs


def hooks(names):
    attack = RandomFlips(rate=1, mode="evasion")
    result = api.score(small_data(), names["NoEdges"](), attack, GCN(hidden=8, epochs=5))
    assert result.certified == pytest.approx(result.accuracy)


#: What a page's reader should have at its end.
OUTCOMES = {
    "README.md": readme,
    "docs/tutorial.md": tutorial,
    "docs/extending.md": extending,
    "docs/api.md": audit,
    "docs/deploy.md": deploy,
    "docs/data.md": data,
    "docs/hooks.md": hooks,
}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[] if p in QUICK else pytest.mark.slow) for p in PAGES if blocks(p)],
)
def test_a_page_can_be_followed(reader, page):
    reader.follow(page)
    assert not [text for text in reader.printed if "has no effect" in text]  # an unread key
    for path in Path("outputs").glob("**/results.csv"):
        rows = pd.read_csv(path)
        assert not rows.query("status != 'ok'").reason.tolist()
    if page in OUTCOMES:
        OUTCOMES[page](reader.names)


@pytest.mark.parametrize("path", sorted(PLUG_INS.glob("*.py")), ids=lambda path: path.name)
def test_the_manual_shows_each_example_as_it_is(path):
    assert path.read_text() in [block.text for page in PAGES for block in blocks(page)]
