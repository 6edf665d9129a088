import pandas as pd

from lfr.experiment.schema import CONF
from tests.helpers import TINY, run


def test_every_experiment_runs_on_the_demo_and_fills_its_table(tmp_path):
    names = sorted(path.stem for path in (CONF / "experiment").glob("*.yaml"))
    command = [*TINY, "dataset=demo", "backbone=gcn,mlp", "backbone.epochs=2", "attack.targets=2"]
    command += ["seed=0,1", "attack.rate=0.05"]
    outcome = run(tmp_path / "out", f"experiment={','.join(names)}", *command)
    assert outcome.status == 0, outcome.text
    tables = [f"table_{number:02}" for number in range(1, 12)]
    for name in [*tables, "gains", "controls", "theory", "adaptive"]:
        frame = pd.read_csv(outcome.out / f"tables/{name}.csv")
        own = frame[frame.dataset == "demo"]
        assert len(own), name
        assert set(own.status) <= {"ok", "baseline"}, name
        assert set(frame[frame.dataset != "demo"].status) <= {"not run", "baseline"}
    figures = list((outcome.out / "figures").iterdir())
    assert len(figures) == 5
    assert all(path.stat().st_size > 10_000 for path in figures)  # "not run" is far smaller
    assert (outcome.out / "report.html").read_text().count("data:image/png") == 5
    shared = run(tmp_path / "out", "experiment=table4", *command, "backbone=gcn")
    assert "4 stored, 0 to run" in shared.text
