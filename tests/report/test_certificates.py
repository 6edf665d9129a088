"""A certified figure stands beside the attacked one, with its confidence."""

import pytest

from lfr.report import figures
from lfr.report.frame import results_frame
from lfr.report.summary import summary
from tests.report.made_up import as_latex, as_markdown, new_nodes, results, suite, table


def proved(**fields):
    found = new_nodes(0.8, "none", "mine") + new_nodes(0.1, "suite", "none")
    for rate, attacked, bound in ((0.1, 0.72, 0.70), (0.25, 0.68, 0.60)):
        found += new_nodes(attacked, "suite", "mine", rate=rate, certified=bound, **fields)
    why = "none: it covers flips of edges alone"
    return found + new_nodes(0.4, "feature_suite", "mine", certified=None, certificate=why)


@pytest.mark.parametrize("name", ["comparison", "inductive"])
@pytest.mark.parametrize("confidence", [None, 0.99])
def test_tables_and_curves_show_the_bracket(name, confidence):
    found = table(name, proved(confidence=confidence))
    text, figure = as_markdown(found), figures.draw(found.chart)
    assert "**0.700 to 0.720**" in text
    assert r"\textbf{0.700 to 0.720}" in as_latex(found)
    assert "no certificate: it covers flips of edges alone" in text
    assert found.frame.certified.dropna().tolist() == [0.70, 0.60]
    (dashed,) = [line for line in figure.axes[0].lines if line.get_linestyle() == "--"]
    assert dashed.get_xydata().tolist() == [[10, 0.70], [25, 0.60]]
    legend = " ".join(label.get_text() for label in figure.legends[0].get_texts()).replace(
        "\n", " "
    )
    stated = [
        "99 % confidence" in words for words in (text, as_latex(found).replace("\\", ""), legend)
    ]
    assert stated == [bool(confidence)] * 3


def test_so_do_the_rows_the_summary_and_the_first_leaderboard():
    found = proved(confidence=0.99)
    frame = results_frame(results(found))
    assert frame[["accuracy", "certified", "confidence"]].dropna().to_numpy().tolist() == [
        [0.72, 0.70, 0.99],
        [0.68, 0.60, 0.99],
    ]
    text = summary(found)
    assert "0.700 (99 % confidence)" in text
    assert "mine under feature_suite has no certificate: it covers" in text
    assert "0.400 to 0.500" in as_markdown(table("leaderboard", suite(0.5, certified=0.4)))


@pytest.mark.parametrize("name", ["comparison", "inductive"])
def test_a_bound_is_the_mean_of_all_runs_or_absent(name):
    def shown(first, second):
        found = new_nodes(0.9, certified=first) + new_nodes(0.3, splits=[1], certified=second)
        return as_markdown(table(name, found))

    assert "0.400 to 0.600" in shown(0.8, 0.0)
    assert ("to 0.600" in shown(0.8, None), "only some" in shown(0.8, None)) == (False, True)


def swept(splits=(0, 1), **fields):
    return [
        row
        for weight, clean, bound in ((2, 0.81, 0.69), (0, 0.74, 0.74), (0.25, 0.77, 0.73))
        for own in [{"defense": "mine", "splits": splits, "settings": {"defense.weight": weight}}]
        for row in new_nodes(clean, "none", **own)
        + new_nodes(0.75, "random", local_budget=0.5, certified=bound, **own, **fields)
    ]


def test_the_tradeoff_follows_its_setting_on_shared_splits_and_has_the_floor():
    own = {"defense": "mine", "splits": [2], "settings": {"defense.weight": 2}}
    extra = new_nodes(0.1, "none", **own)
    extra += new_nodes(0.1, "random", local_budget=0.5, certified=0.1, **own)
    floor = new_nodes(0.735, "none", "taught_features", [0, 1])
    floor += new_nodes(0.2, "none", "taught_features", [2])
    found = table("tradeoff", swept(), extra, floor)
    (panel,) = figures.draw(found.chart).axes
    curve, point, rule = panel.lines
    assert curve.get_xydata().tolist() == [[0.74, 0.74], [0.73, 0.77], [0.69, 0.81]]
    assert (point.get_xydata().tolist(), rule.get_xdata()[0]) == ([[0.735, 0.735]], 0.735)
    assert [label.get_text() for label in panel.texts] == ["0", "0.25", "2"]
    assert "Edges 10 %, local budget 0.5" in panel.get_title().replace("\n", " ")
    assert found.frame.certified.tolist() == [0.74, 0.73, 0.69, 0.735]


def test_the_tradeoff_states_a_confidence_and_needs_two_values():
    found = table("tradeoff", swept(confidence=0.9))
    assert all(
        "90 % confidence" in text for text in (as_markdown(found), found.chart.points[0].series)
    )
    assert not table("tradeoff", proved()).has_rows
