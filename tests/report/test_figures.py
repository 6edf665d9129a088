"""A figure has room for a user's long paths and many overrides."""

import matplotlib as mpl
import pytest

from lfr.report import figures
from lfr.report.chart import Chart, Point
from lfr.report.paper.charts import paper_chart
from tests.report.made_up import (
    on,
    pair,
    results,
    rows,
    table,
)

FOLDER = "/home/someone/projects/My Graphs/citations_of_the_second_crawl"
OWN = {f"dataset.{key}": f"{FOLDER}/{key}.csv" for key in ("edges_file", "nodes_file", "split")}


def gains():
    attack = {"attack.adaptive": False, "attack.block_size": 300, "attack.epochs": 3}
    return table("gains", pair([[0.1]], "prbcd", settings=OWN | attack, **on("files"))).chart


def many_curves(count=8):
    title = " ".join(f"{key}={path}" for key, path in OWN.items())
    names = [f"Mine model={FOLDER}/{n}.pt threshold=0.25" for n in range(count)]
    points = [Point(title, n, at, 0.6, 0.01, colour="#D55E00") for n in names for at in (0, 10)]
    return Chart("", "", points)


def sensitivity():
    found = [
        rows([0.7, 0.8], "none", "lfr", OWN | {"defense.alpha": alpha}, **on("files"))
        for alpha in (0.1, 0.5)
    ]
    return paper_chart(results(*found), "figure_7")


@pytest.mark.parametrize("chart", [gains, many_curves, sensitivity])
def test_all_text_is_inside_and_names_no_home_folder(chart):
    figure = figures.draw(chart())
    with mpl.rc_context(figures.STYLE):
        figure.draw_without_rendering()
        drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= 0
    (panel,) = figure.axes
    assert min(panel.bbox.width, panel.bbox.height) / figure.dpi > 0.99
    text = "".join([panel.get_title(), *(label.get_text() for label in panel.get_yticklabels())])
    assert "split.csv" in text.replace("\n", "")
    assert "someone" not in text


def test_paths_that_differ_after_a_space_get_a_line_each():
    found = [
        pair([[0.1]], settings={"dataset.path": f"My Graphs/{name}"}, dataset="files", data=name)
        for name in "ab"
    ]
    assert [point.at[-11:] for point in table("gains", *found).chart.points] == [
        "My Graphs/a",
        "My Graphs/b",
    ]


def test_a_figure_has_six_panels_at_most_and_one_legend():
    points = [
        Point(f"panel {n}", name, at, 0.5) for n in range(39) for name in "ab" for at in (0, 9)
    ]
    chart = Chart("", "", points).fitted()
    figure = figures.draw(chart)
    assert (len(figure.axes), len(figure.legends)) == (6, 1)
    assert not any(panel.get_legend() for panel in figure.axes)
    assert "6 of 39 panels" in chart.caption


def test_curves_differ_in_colour_and_marker_and_too_many_become_lines_of_dots():
    lines = figures.draw(many_curves()).axes[0].lines
    assert len({one.get_color() for one in lines}) == len({one.get_marker() for one in lines}) == 8
    (panel,) = figures.draw(many_curves(15)).axes
    assert (len(panel.lines), len(panel.get_yticks())) == (2, 15)
