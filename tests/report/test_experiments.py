import shutil

import pandas as pd
import pytest

from lfr.core.configs import CONF
from lfr.defenses import LFR
from lfr.report import write_report
from tests.helpers import ROOT, TINY, run

REFERENCE = ROOT / "outputs/reference"


@pytest.mark.slow
def test_every_experiment_runs_on_the_demo_and_fills_its_table(tmp_path, monkeypatch):
    monkeypatch.setitem(LFR.grid, "d", LFR.grid["d"][:2])
    names = sorted(path.stem for path in (CONF / "experiment").glob("*.yaml"))
    for name in ("reference", "nettack_splits", "grouped"):  # the others' cells, more often
        names.remove(name)
    names = [n for n in names if n not in ("metattack", "nettack")]  # test_benchmarks.py has them
    names.remove("appendix_g")  # test_problems.py has its table
    names = [n for n in names if n not in ("leaderboard", "inductive", "tradeoff")]  # see their own
    command = [*TINY, "dataset=demo", "backbone.epochs=2", "attack.targets=2"]
    command += ["seed=0,1", "attack.rate=0.05"]
    assert run(tmp_path / "out", "experiment=adaptive", *command, "backbone=mlp").status == 0
    outcome = run(tmp_path / "out", f"experiment={','.join(names)}", *command, "backbone=gcn")
    assert outcome.status == 0, outcome.text
    tables = [f"table_{number:02}" for number in range(1, 12)]
    for name in [
        *tables,
        "gains",
        "controls",
        "theory",
        "adaptive",
        "polynomial",
        "channels",
    ]:
        frame = pd.read_csv(outcome.out / f"tables/{name}.csv")
        own = frame[frame.dataset == "demo"]
        if name in ("table_01", "table_02"):  # the controls add a line that is partly filled
            own = own[own.protocol == "paper"]
        assert "ok" in set(own.status), name
        assert set(own.status) <= {"ok", "baseline", "undefined"}, name
        assert set(frame[frame.dataset != "demo"].status) <= {"not run", "baseline"}
    figures = list((outcome.out / "figures").iterdir())
    assert len(figures) == 10
    assert len(list(outcome.out.glob("tables/wide/table_??.csv"))) == 11
    assert all(b"/FontFile2" in path.read_bytes() for path in figures if path.suffix == ".pdf")
    assert (outcome.out / "report.html").read_text().count("data:image/png") == 5
    shared = run(tmp_path / "out", "experiment=table4", *command, "backbone=gcn")
    assert "4 stored, 0 to run" in shared.text


def test_the_reference_run_is_found_by_todays_keys(tmp_path, mirror):
    command = ["experiment=table4", "dataset=cora", "backbone=gcn", f"paths.mirror={mirror}"]
    outcome = run(tmp_path / "out", *command, f"paths.reference={REFERENCE}", "task=status")
    assert "10 cells: 10 done" in outcome.text


@pytest.mark.slow
def test_the_reference_tables_follow_from_its_rows(tmp_path):
    shutil.copytree(REFERENCE / "store", tmp_path / "store")
    write_report(tmp_path, pages=False)
    tables = [*REFERENCE.glob("tables/*.md"), *REFERENCE.glob("tables/wide/*.csv")]
    assert len(tables) >= 22
    for table in tables:
        assert (tmp_path / table.relative_to(REFERENCE)).read_bytes() == table.read_bytes(), (
            table.name
        )
