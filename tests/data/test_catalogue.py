import functools
import http.server
import logging
import threading

import numpy as np
import pytest
from torch_geometric.datasets import WebKB

from lfr.core.errors import InputError
from lfr.data import Catalogued
from lfr.data.catalogue import SOURCES
from lfr.defenses import LFR, NoDefense
from lfr.spectrum.source import Spectra
from lfr.training import Task
from tests.helpers import BACKBONES

SIZES = {
    "cora": (2708, 5278, 7, 1433),
    "citeseer": (3327, 4552, 6, 3703),
    "pubmed": (19717, 44324, 3, 500),
    "coauthor_cs": (18333, 81894, 15, 6805),
    "amazon_photo": (7487, 119043, 8, 745),
    "wisconsin": (251, 450, 5, 1703),
    "chameleon": (2277, 31371, 5, 2325),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZES)
def test_real_datasets_have_their_known_sizes(real, name):
    graph = real(name, largest_component=name == "amazon_photo")
    assert (graph.num_nodes, graph.num_edges, graph.num_classes, graph.num_features) == SIZES[name]
    assert (graph.adjacency != graph.adjacency.T).nnz == 0
    assert not graph.adjacency.diagonal().any()


@pytest.mark.slow
def test_every_backbone_reaches_78_percent_on_cora_with_and_without_lfr(real):
    graph, spectra = real("cora"), Spectra()
    split = Catalogued(source="cora").divide(graph)
    for backbone in BACKBONES[:5]:
        for defense in (NoDefense(), LFR(d=10)):
            fit = defense.fit(Task.of([graph], split, backbone(), spectra=spectra))
            assert (fit.predictions[0] == graph.labels)[split.test].mean() >= 0.78, backbone


def write_webkb(folder, edges):
    """A four-node graph in the raw layout of Wisconsin."""
    folder.mkdir(parents=True, exist_ok=True)
    nodes = "".join(f"{node}\t{node % 2},1\t{node % 2}\n" for node in range(4))
    (folder / "out1_node_feature_label.txt").write_text("id\tx\ty\n" + nodes)
    (folder / "out1_graph_edges.txt").write_text("a\tb\n" + edges)
    for name in SOURCES["wisconsin"].files[2:]:
        np.savez(
            folder / name, **dict.fromkeys(["train_mask", "val_mask", "test_mask"], np.ones(4))
        )


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for the download site, on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(WebKB, "url", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "site"
        server.shutdown()


def test_a_download_is_cleaned_logged_and_kept(tmp_path, served, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lfr"), "propagate", True)
    caplog.set_level("INFO", "lfr")
    for folder in ("new_data/wisconsin", "splits"):
        write_webkb(served / folder, "0\t1\n2\t2\n2\t3\n3\t2\n")
    graph = Catalogued(source="wisconsin").load(tmp_path / "cache")
    assert graph.edges.tolist() == [[0, 1], [2, 3]]
    assert "1 self-loops dropped, 1 one-way edges made undirected" in caplog.text
    served.rename(tmp_path / "gone")
    assert Catalogued(source="wisconsin").load(tmp_path / "cache").digest == graph.digest


def test_a_failed_download_says_what_goes_where_and_leaves_nothing(tmp_path, served):
    write_webkb(served / "new_data/wisconsin", "0\t1\n")  # the splits are missing
    with pytest.raises(
        InputError, match=r"out1_graph_edges.txt.*cache/wisconsin/raw.*paths.mirror"
    ):
        Catalogued(source="wisconsin").load(tmp_path / "cache")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.suffix != ".lock"]


def test_the_mirror_comes_first_and_a_change_in_it_is_seen(tmp_path, served):
    cache, mirror = tmp_path / "cache", tmp_path / "mirror"
    for edges, count in (("0\t1\n", 1), ("0\t1\n1\t2\n", 2)):
        write_webkb(mirror / "wisconsin/raw", edges)
        assert Catalogued(source="wisconsin").load(cache, mirror).num_edges == count
    for path in (cache / "cleaned").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert Catalogued(source="wisconsin").load(cache, mirror).num_edges == 2
    write_webkb(mirror / "wisconsin/raw", "nonsense\n")
    with pytest.raises(InputError, match="damaged"):
        Catalogued(source="wisconsin").load(cache, mirror)
