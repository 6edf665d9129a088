import json
import subprocess
import sys

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from lfr import api
from lfr.cli import register_schema
from lfr.command.composing import Composer
from lfr.command.overrides import prepared
from lfr.core.configs import CONF
from lfr.experiment.grid import narrowed, points
from tests.helpers import ROOT, TINY, arguments, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("defense=lfr defense.alpha=2", "defense.alpha=2"),
        (
            "defense=lfr defense.d=0",
            "'auto'",
        ),
        ("defense.alpha=2", "defense.alpha=2"),
        ("defense=lfr defense.d=10,101", "defense.d=101"),
        ("defense.treshold=1", "defense.threshold?"),
        ("defense=jacard", "defense=jaccard?"),
        ("defense=none,jacard", "defense=jaccard?"),
        ("defence=lfr", "defense?"),
        ("defence.d=1", "defense?"),
        ("sed=1,2", "seed?"),
        ("paths.otu=x", "paths.out?"),
        ("experiment=tabel3", "experiment=table3?"),
        ("table.columns=[colour]", "table.columns"),
        ("+defense.alpah=1", "defense.alpha?"),
        ("+sed=1", "seed?"),
        ("+paths.otu=x", "paths.out?"),
        ("seed=-1", "seed=-1"),
        ("seed=interval(0,1)", "endless"),
        ("backbone.hidden=wide", "backbone.hidden=wide"),
        ("backbone.lr=nan", "backbone.lr"),
        ("backbone.lr=Auto", "backbone.lr=auto?"),
        ("threads=atuo", "threads=auto?"),
        ("dataset=kora", "cora"),
        ("dataset=files", "dataset.path"),
        ("dataset=files dataset.path=nowhere.npz", "does not exist"),
        ("dataset.train_share=0.95", "train_share and val_share"),
        ("attack=precomputed attack.path=nowhere.npz", "nowhere.npz"),
        ("defense._target_=os.system", "defense._target_"),
        ("defense._target_=no.such", "Cannot import"),
        ("device=gpu", "cuda:N"),
        ("device=cuda:99", "device=cuda:99, but"),
        ("task=stats", "'status'"),
        ("experiment=3", "experiment=table3?"),
        ("attack=null", "attack=none?"),
        ("attack=nettack", "attack=nettack_multi or attack=nettack_one?"),
        ("defense=gcn", "backbone=gcn?"),
        ("defense=mine", "needs --config-dir"),
        ("defense=[none,jaccard]", "defense=none,jaccard"),
        ("defense=none, jaccard", "'defense=none, jaccard'"),
        ("seed = 1", "'seed ='"),
        ("seed=0-4", "'seed=range(0,5)'"),
        ("dropout=0.2", "backbone.dropout"),
        (f"dataset={ROOT}/docs/examples/papers", "dataset=files dataset.path="),
    ],
)
def test_bad_settings_fail_at_once_and_plainly(tmp_path, overrides, message):
    outcome = run(tmp_path / "out", *overrides.split())
    assert outcome.status == 2
    assert message in outcome.text
    assert "Traceback" not in outcome.text
    assert not (outcome.out / "store/rows").exists()


@pytest.mark.parametrize(
    ("overrides", "unread"),
    [
        ("attack=nettack_one attack.rate=0.2", "attack.rate"),
        ("defense=jaccard defense.rank=5,10", "defense.rank"),
        ("backbone=sgc backbone.hidden=4 protocol.d=5", "backbone.hidden, protocol.d"),
        ("defense=jaccard,svd defense.rank=5 protocol.threshold=0 dataset.nodes=80", None),
    ],
)
def test_a_key_that_nothing_reads_is_named(tmp_path, overrides, unread):
    text = run(tmp_path / "out", "task=status", *overrides.split()).text
    assert f"no selected method reads {unread}," in text if unread else "Warning" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "key", "default"),
    [
        (["dataset.train_share=0.3,0.5"], "dataset.train_share", 0.1),
        (["problem=inductive", "problem.train_per_class=3,5"], "problem.train_per_class", 20),
    ],
)
def test_no_row_claims_a_share_that_a_given_split_overruled(tmp_path, overrides, key, default):
    parts = {"idx_train": range(20), "idx_val": range(20, 40), "idx_test": range(40, 60)}
    (tmp_path / "split.json").write_text(json.dumps({k: [*v] for k, v in parts.items()}))
    outcome = run(tmp_path / "out", *TINY, *overrides, f"dataset.split={tmp_path}/split.json")
    assert any(key in line for line in outcome.text.splitlines() if line.startswith("Warning"))
    assert api.results(outcome.out)[key].tolist() == [default]
    assert key not in (outcome.out / "tables/comparison.md").read_text().replace("\\", "")
    drawn = run(tmp_path / "drawn", *TINY, *overrides)
    assert drawn.results[key].nunique() == 2


@pytest.mark.parametrize("prefix", ["", "++"])
def test_a_plug_ins_key_works_beside_other_methods(tmp_path, prefix):
    command = [f"--config-dir={ROOT}/docs/examples/plugin", *TINY, "defense=none,triangles"]
    outcome = run(tmp_path / "out", *command, f"{prefix}defense.min_shared=0")
    assert (len(outcome.results), outcome.results.accuracy.nunique()) == (2, 1)
    assert (
        "defense.min_shared?"
        in run(tmp_path / "out", *command, f"{prefix}defense.minshared=0").text
    )


def test_flags_may_stand_anywhere():
    assert prepared(["a=1", "-m", "--config-dir", "x", "~b"]) == [
        "-m",
        "--config-dir",
        "x",
        "a=1",
        "~b",
    ]


def test_a_method_is_added_to_a_grid(tmp_path):
    command = ["experiment=table3", "dataset=demo", "backbone=gcn", "seed=0", "task=status"]
    assert "7 cells" in run(tmp_path / "out", *command).text
    assert "9 cells" in run(tmp_path / "out", *command, "also.defense=lfr_screen,lfr_noshare").text


def libraries_after(out, *commands):
    """What a new process prints for these commands, and the slow imports that it has made."""
    script = f"""
import contextlib, sys
from lfr.cli import main
for sys.argv[1:] in {[arguments(out, *command) for command in commands]}:
    with contextlib.suppress(SystemExit):
        main()
print("Imported:", *sys.modules.keys() & ("torch", "torch_geometric", "numba", "matplotlib"))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    return done.stderr + done.stdout, done.stdout.rpartition("Imported:")[2].split()


def test_help_and_a_mistyped_choice_import_nothing_slow(tmp_path):
    mistakes = (["defense=lrf"], ["attack=none,metack"], ["sed=1"])
    text, libraries = libraries_after(tmp_path / "out", ["--help"], *mistakes)
    assert (text.count("Did you mean"), "experiment=table3" in text, libraries) == (3, True, [])


@pytest.mark.slow
def test_the_papers_methods_need_no_pyg(tmp_path):
    sweep = [*TINY, "attack=mettack,nettack_one", "defense=jaccard,svd,gnnguard,prognn,lfr"]
    text, libraries = libraries_after(tmp_path / "out", [*sweep, "protocol=released"])
    assert text.count("Finished") == 10
    assert ("torch" in libraries, "torch_geometric" in libraries) == (True, False)


@pytest.mark.slow
def test_every_choice_composes_and_runs(tmp_path):
    def choices(group):
        names = {path.stem for path in (CONF / group).glob("*.yaml")} - {"precomputed"}
        names -= {"published", "nettack_joint"}  # they choose the graph or the test nodes
        return f"{group}={','.join(sorted(names))}"

    brief = ["attack.effort=0.02", "attack.calls=4", "attack.queries=2"]
    brief += ["defense.samples=20", "defense.votes=20"]
    for group in ("backbone", "attack", "defense"):
        outcome = run(tmp_path / "out", *TINY, *brief, choices(group), "protocol=paper,released")
        assert outcome.status == 0, outcome.text


@pytest.mark.parametrize(
    "choices",
    [
        "dataset=cora defense=prognn experiment=table3",
        "defense=lfr_noshare protocol=released tuned=prognn_pubmed problem=link",
        "defense=triangles ~attack",
    ],
)
def test_cells_are_composed_as_hydra_would(choices):
    register_schema()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        path = f"hydra.searchpath=['{ROOT}/docs/examples/plugin']"
        master = compose("config", [path], return_hydra_config=True)
        composer = Composer(GlobalHydra.instance().config_loader(), master)
        composer.unresolved([])  # which must leave no trace in the next
        ours = composer.unresolved(OverridesParser.create().parse_overrides(choices.split()))
        assert ours == OmegaConf.to_container(compose("config", [path, *choices.split()]))


def test_prognn_takes_its_datasets_settings(tmp_path):
    text = run(tmp_path / "out", "--cfg=job", "defense=prognn", "dataset=cora").text
    assert "epochs: 1000" in text
    assert "smoothness: 0.001" in text


def test_overrides_narrow_a_grid():
    grids = [{"attack": ["none"], "seed": ["0"]}, {"attack": ["meta"], "seed": ["0", "1"]}]

    def cells(**asked):
        return [tuple(point.values()) for point in points(narrowed(grids, asked))]

    assert cells() == [("none", "0"), ("meta", "0"), ("meta", "1")]
    assert cells(seed=["1"]) == [("meta", "1")]
    assert cells(seed=["7"]) == [("none", "7"), ("meta", "7")]
    assert cells(attack=["none"], device=["cpu"]) == [("none", "0", "cpu")]
