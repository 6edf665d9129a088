import subprocess
import sys

import pytest

from lfr import api
from lfr.core.errors import InputError
from lfr.experiment import stored
from lfr.report.frame import tidy
from lfr.report.variants import Results
from tests.helpers import ROOT, TINY, run


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    command = ["attack=none,random", "defense=lfr", "defense.d=5,auto", "protocol=paper,released"]
    return run(tmp_path_factory.mktemp("frame") / "out", *TINY, *command, "seed=0,1")


@pytest.mark.slow
def test_it_has_the_rows_and_columns_of_the_csv_and_each_setting_has_one_type(swept):
    frame = api.results(str(swept.out))
    assert {*swept.results} <= {*frame}
    assert frame.accuracy.tolist() == pytest.approx(swept.results.accuracy.tolist())
    assert len(frame.query("attack == 'random' and `attack.mode` == 'poisoning'")) == 8
    tuned = frame["defense.d_rule"] == "auto"
    assert frame["defense.d"][~tuned].tolist() == [5] * 8
    assert (frame["defense.d"].dtype, frame["chosen.d"][tuned].count()) == (float, 8)
    assert (frame["backbone.hidden"].dtype, frame["defense.share"].dtype) == ("Int64", "boolean")


def test_a_variant_pools_only_seeds_and_a_mix_of_protocols_is_announced(swept, caplog, monkeypatch):
    monkeypatch.setattr("lfr.report.frame.log.handlers", [caplog.handler])
    frame = api.results(swept.out)
    assert "paper, released" in caplog.text
    assert frame.groupby("variant").seed.agg(list).tolist() == [[0, 1]] * 8


def test_a_folder_with_no_store_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no store"):
        api.results(tmp_path)


@pytest.mark.slow
def test_reading_results_needs_no_matplotlib():
    code = "import sys; from lfr import api; print(len(api.results(sys.argv[1])), *sys.modules)"
    command = [sys.executable, "-c", code, "tests/release/46bd73c"]
    rows, *modules = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert int(rows) > 0
    assert "matplotlib" not in modules


def test_what_hydra_composes_with_no_override_has_none(tmp_path):
    command = ["attack=nettack_multi", "defense=lfr_noshare,prognn", "protocol=paper,released"]
    assert run(tmp_path, *TINY, *command, "attack.targets=2").status == 0
    changed = {
        key for v in Results(tidy(stored.read(tmp_path).current)).variants for key in v.overrides
    }
    assert "attack.targets" in changed
    changed.remove("defense.tuning.targets")  # tables name it, as the paper's protocol differs
    assert changed <= {override.partition("=")[0] for override in TINY}
