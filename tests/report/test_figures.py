"""A figure has room for a user's long paths and many overrides."""

import pytest

from lfr.report import figures, plots
from lfr.report.curves import Curve
from lfr.report.display import Display
from lfr.report.variants import Results
from tests.report.test_intervals import on, pair
from tests.report.test_tables import rows, table

FOLDER = "/home/someone/projects/My Graphs/citations_of_the_second_crawl"
OWN = {f"dataset.{key}": f"{FOLDER}/{key}.csv" for key in ("edges_file", "nodes_file", "split")}


def gains():
    attack = {"attack.adaptive": False, "attack.block_size": 300, "attack.epochs": 3}
    found = pair([[0.1]], "prbcd", settings=OWN | attack, **on("files"))
    return plots.gain_chart(table("gains", found))


def curves():
    points = Curve()
    points.add(0.0, 0.8, 0.01)
    points.add(0.1, 0.6, 0.01, doubtful=True)
    lines = {("mine", f"Mine model={FOLDER}/{n}.pt threshold=0.25"): points for n in range(8)}
    title = " ".join(f"{key}={path}" for key, path in OWN.items())
    return plots.curve_chart("", "", {title: lines}, Display(), "accuracy")


def sensitivity():
    found = []
    for d in (1, 5):
        settings = OWN | {"defense.d": d, "defense.alpha": 0.5}
        found += rows([0.7, 0.8], "none", "lfr", settings, **on("files"))
    return figures._sensitivity(Results(found), "defense.d", "d", ["none"])


@pytest.fixture(autouse=True)
def unsaved(monkeypatch):
    monkeypatch.setattr(plots, "picture", lambda name, caption, figure: figure)


@pytest.mark.parametrize("draw", [gains, curves, sensitivity])
def test_all_text_is_inside_and_names_no_home_folder(draw):
    figure = draw()
    figure.draw_without_rendering()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= 0
    (panel,) = figure.axes
    assert min(panel.bbox.width, panel.bbox.height) / figure.dpi > 1
    text = "".join([panel.get_title(), *(label.get_text() for label in panel.get_yticklabels())])
    assert "split.csv" in text.replace("\n", "")
    assert "someone" not in text


def test_paths_that_differ_after_a_space_get_a_line_each():
    found = [
        pair([[0.1]], settings={"dataset.path": f"My Graphs/{name}"}, dataset="files", data=name)
        for name in "ab"
    ]
    (panel,) = plots.gain_chart(table("gains", *found)).axes
    assert [label.get_text().splitlines()[1] for label in panel.get_yticklabels()] == [
        "path=My Graphs/a",
        "path=My Graphs/b",
    ]
