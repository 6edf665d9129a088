import numpy as np
import pandas as pd
import pytest

from lfr.experiment import stored
from tests.helpers import ROOT, TINY, run
from tests.report.made_up import (
    curves,
    rows,
    table,
)

QUICK = [*(o for o in TINY if not o.startswith("attack.")), "attack.effort=0.04", "dataset=demo"]
QUICK += ["experiment=leaderboard", "attack.mode=evasion", "split_seed=0,1"]


@pytest.mark.slow
def test_the_leaderboard_is_the_envelope_of_its_rows_and_a_plug_in_joins_it(tmp_path):
    out = tmp_path / "out"
    assert run(out, *QUICK, "backbone=gcn,mlp", "defense=none").status == 0
    board = (
        pd.read_csv(out / "tables/leaderboard.csv")
        .set_index(["backbone", "defense", "mode", "rate"])
        .sort_index()
    )
    rows = stored.read(out).current

    def envelope(backbone, seed, rate):
        own = [r for r in rows if (r.names["backbone"], r.split_seed) == (backbone, seed)]
        within = [r for r in own if r.settings.get("attack.rate", 0) <= rate]
        return min(r.accuracy for r in within)

    for rate in (0.05, 0.1, 0.2):
        line, values = (
            board.loc["gcn", "none", "evasion", rate],
            [envelope("gcn", s, rate) for s in (0, 1)],
        )
        assert (line["mean"], line["std"], line.splits) == pytest.approx(
            (np.mean(values), np.std(values, ddof=1), 2)
        )
        assert "0.04" in line["flags"]  # the effort
        assert line.worst_attack not in ("random", "none")
    areas = []
    for seed in (0, 1):
        rates, floor = [0, 0.05, 0.1, 0.2], envelope("mlp", seed, 0)
        curve = np.interp(
            np.linspace(0, 0.15, 9999), rates, [envelope("gcn", seed, r) for r in rates]
        )
        areas.append((curve - floor).clip(min=0).mean() / (1 - floor))
    assert board.rauc["gcn", "none", "evasion", 0.1] == pytest.approx(np.mean(areas), abs=1e-3)
    assert np.mean(areas) > 0
    assert (
        board.status["gcn", "svd", "evasion", 0.1]
        == board.status["gcn", "none", "poisoning", 0.1]
        == "not run"
    )
    assert "on 2 splits" in (out / "tables/leaderboard.md").read_text()
    assert (out / "figures/leaderboard.pdf").exists()

    before = set(out.glob("store/attacks/*"))
    plug_in = [f"--config-dir={ROOT}/tests/release/inputs", "defense=no_hubs", "backbone=gcn"]
    joined = run(out, *QUICK, *plug_in, "attack.rate=0.1", "split_seed=0")
    assert "2 cells: 0 stored, 2 to run" in joined.text
    assert (
        len(set(out.glob("store/attacks/*")) - before) == 1
    )  # only the attack that needs no gradient
    board = pd.read_csv(out / "tables/leaderboard.csv").query("defense == 'no_hubs' and splits > 0")
    assert board["mode"].tolist() == ["clean", "evasion"]


def test_a_curve_starts_from_the_splits_that_were_attacked():
    suite = {"attack.mode": "poisoning", "attack.rate": 0.1, "attack.effort": 1.0}
    found = table(
        "leaderboard",
        rows([0.8], "none"),
        rows([0.6], "none", split_seed=1),
        rows([0.75], "suite", settings=suite),
    )
    (curve,) = curves(found)["Cora\nPoisoning"].values()
    assert curve == {0: 0.8, 10: 0.75}


def test_a_curve_leaves_out_a_rate_that_lacks_a_split():
    def poisoned(accuracy, rate, split):
        settings = {"attack.mode": "poisoning", "attack.rate": rate, "attack.effort": 1.0}
        return rows([accuracy], "suite", settings=settings, split_seed=split)

    found = table(
        "leaderboard", poisoned(0.7, 0.1, 0), poisoned(0.3, 0.1, 1), poisoned(0.6, 0.2, 0)
    )
    (curve,) = curves(found)["Cora\nPoisoning"].values()
    assert curve == pytest.approx({10: 0.5})
