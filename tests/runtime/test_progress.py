from itertools import count

import pytest
import torch

from lfr.runtime import progress
from lfr.store import Store


def test_a_slow_save_puts_off_the_next(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(torch, "save", lambda *_: now.append(now.pop() + 30))
    checkpoint, saves = Store(tmp_path).checkpoint("cell", 60), 0
    while now[0] < 36_000:
        now[0] += 10
        if checkpoint.due():
            checkpoint.save({})
            saves += 1
    assert 50 < saves <= 36_000 / 20 / 30 + 1


def test_a_long_stage_logs_its_progress_without_a_terminal(monkeypatch):
    clock, lines = count(step=4), []
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    monkeypatch.setattr(progress.log, "info", lambda text, *values: lines.append(text % values))
    assert [*progress.bar(range(2), "short")] == [0, 1]
    assert [*progress.bar(range(5, 12), "long", done=5, total=12)] == [*range(5, 12)]
    assert lines == ["long: 8 of 12, 00:16 left", "long: 11 of 12, 00:04 left"]


@pytest.mark.parametrize("terminal", [False, True])
def test_short_steps_first_do_not_make_the_rest_look_short(terminal, monkeypatch, capsys):
    now, lines = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress.log, "info", lambda text, *values: lines.append(text % values))
    estimates = [99.9, 99.9, 599.9]
    for place in progress.bar_by_time(estimates, "cells"):
        now[0] += 2 * (estimates[place] + 0.1)  # this machine takes twice the estimates
    shown = capsys.readouterr().err if terminal else "".join(lines)
    assert "23:20" in shown
    assert "20:00" in shown
