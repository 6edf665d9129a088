"""The tables of Pro-GNN's benchmark. Every download goes to a server on loopback."""

import pandas as pd
import pytest

from lfr.experiment import stored
from lfr.report.benchmarks import benchmark_table
from lfr.report.frame import tidy
from lfr.report.variants import Results
from tests.data.made_up_benchmark import serving, write_site
from tests.helpers import run


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with serving(tmp_path / "site", monkeypatch):
        yield tmp_path / "site"


@pytest.mark.slow
def test_each_table_has_its_own_rows_beside_the_published_ones(tmp_path, site):
    write_site(site, "cora")
    out = tmp_path / "out"
    quick = ["backbone.epochs=3", "seed=0,1", "paths.mirror=null", "defense.threshold=0.01"]
    run(out, "dataset=cora", "attack=published", "attack.mode=evasion", *quick)
    command = ["experiment=metattack,nettack", "backbone=gcn", "also.defense=gnnguard"]
    outcome = run(out, *command, "defense.cut=0.1", "defense.rank=5", *quick)
    assert outcome.status == 0, outcome.text
    rows = outcome.results.query("status == 'ok' and defense == 'none' and mode != 'evasion'")
    rows = rows[rows["backbone.hidden"] == 16].fillna({"attack.rate": 0, "attack.flips": 0})
    for name, level, scale in (("metattack", "rate", 10), ("nettack", "flips", 1)):
        table = pd.read_csv(out / f"tables/{name}.csv")
        table = table[table.column == "VanillaGCN"]
        means = rows[rows["dataset.benchmark"] == name].groupby(f"attack.{level}").accuracy.mean()
        assert (scale * means.index).tolist() == [0, 1, 2]
        assert table["mean"].dropna().tolist() == pytest.approx(means.tolist())
        assert table.status.tolist().count("skipped") == 3
        assert (out / f"figures/{name}.png").is_file()

    table = benchmark_table(Results(tidy(stored.read(out).current)), "metattack")
    line = table.frame[table.frame.rate == "10 %"].set_index("column")
    assert (line.paper["Pro-GNN"], line.status["Pro-GNN"]) == (0.7903, "not run")
    assert (pd.isna(line.paper["GNNGuard"]), line.status["GNNGuard"]) == (True, "ok")
    compared = line.dropna(subset="difference")
    assert compared.difference.tolist() == pytest.approx(
        (compared["mean"] - compared.paper).tolist()
    )
    assert {*compared.paper} == {0.7039, 0.7516, 0.7147}
    assert len(table.chart.panels) == 2


@pytest.mark.slow
def test_a_gcn_is_near_the_published_results_on_cora(tmp_path, beside_mirror):
    command = ["experiment=metattack", "backbone=gcn", "defense=none", "attack.rate=0.1,0.25"]
    assert run(tmp_path / "out", *command, f"paths.mirror={beside_mirror}").status == 0
    differences = pd.read_csv(tmp_path / "out/tables/metattack.csv").difference.dropna()
    assert len(differences) == 3
    assert differences.abs().max() < 0.03
