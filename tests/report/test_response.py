"""The learned filters, made comparable."""

import numpy as np
import pytest

from lfr.report import figures
from lfr.report.response import comparable, response
from tests.report.made_up import new_nodes, results

GRID = np.linspace(0, 2, 41)
#: The eigenvalues are spread evenly from 0 to 1.5.
SHARES, SEEN = (GRID / 1.5).clip(max=1), GRID <= 1.5


def learned(gains, split, defense="none", **fields):
    held = {"gains": gains.tolist(), "share_below": SHARES.tolist()}
    return new_nodes(0.5, "suite", defense, [split], backbone="gprgnn", response=held, **fields)


def test_sign_size_and_values_beyond_the_spectrum_do_not_count_and_a_training_counts_once():
    line, square = 1 - GRID, (1 - GRID) ** 2
    found = learned(-3 * line, 0) + learned(-3 * line, 0, rate=0.25)
    found += learned(np.where(SEEN, 0.1 * square, 50), 1) + learned(square, 0, "adversarial")
    frame, chart = response(results(found))
    plain = frame[frame.defense == "none"]
    assert plain["mean"].tolist() == pytest.approx((line + square)[SEEN] / 2)
    assert {*plain.splits} == {2}
    (panel,) = figures.draw(chart).axes
    assert panel.lines[1].get_ydata() == pytest.approx(square[SEEN])
    assert [guide.at for guide in chart.guides] == pytest.approx([0.075, 0.75])
    assert len(panel.patches) == 2


def test_high_pass_filters_agree_whatever_their_signs_at_zero():
    high = comparable(np.array([GRID + 0.02, GRID - 0.01, -GRID - 0.02]))
    assert high[:, -1].tolist() == [1, 1, 1]


def test_other_settings_are_not_averaged_in():
    found = learned(1 - GRID, 0) + learned(GRID, 1, settings={"backbone.steps": 3})
    assert {point.series for point in response(results(found))[1].points} == {
        "GPRGNN",
        "GPRGNN backbone.steps=3",
    }
