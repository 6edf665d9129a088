"""The training curves of exported cells, as a chart and for TensorBoard."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from lfr.experiment.exports import is_whole
from lfr.experiment.inside import HISTORY
from lfr.report.chart import Chart, Point
from lfr.report.variants import ATTACK_KEYS, MODEL_KEYS, Results, Variant, only, without
from lfr.report.words import joined, metric_name, spelled
from lfr.store import Result

CAPTION = (
    "Training curves of the exported cells: the mean and the standard deviation of their runs. "
    "They are the network's, before any smoothing or vote that its defense adds."
)
QUANTITIES = {
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "val_accuracy": "validation {metric}",
}
MOST_GRAPHS = 6  # as many as a standard table has budgets


def _history_files(out: Path, stored: Iterable[Result]) -> dict[str, Path]:
    """By key, those that are as their cell wrote them."""
    exported = [result for result in stored if HISTORY in result.exports]
    paths = [out / "cells" / result.key / HISTORY for result in exported]
    return {r.key: path for r, path in zip(exported, paths, strict=True) if is_whole(path, r)}


def _graph_title(variant: Variant, results: Results) -> str:
    """What it trained on. Under evasion that is the clean graph, whatever the attack."""
    display = results.display
    label = without(variant.label, *MODEL_KEYS)
    attack = display.of(variant, "attack")
    if variant.mode != "poisoning":
        label = without(label, *ATTACK_KEYS)
        attack = "clean"
    elif variant.budget.level is not None:
        label.pop(variant.budget.level_key, None)
        attack += f" {variant.budget.position:g} {variant.budget.unit}"
    usual = {"problem": "node", "protocol": "paper", "metric": "accuracy"}
    unusual = [variant.names[name] for name in usual if variant.names[name] != usual[name]]
    return joined(display.of(variant, "dataset"), attack, *unusual, spelled(label), by=", ")


def training_chart(out: Path, stored: Iterable[Result], results: Results) -> Chart:
    """A line of panels for each graph that was trained on, and a curve for each model."""
    files = _history_files(out, stored)
    exported = [v for v in results.variants if any(row.key in files for row in v.rows)]
    exported.sort(key=lambda v: (v.names["dataset"], v.mode == "poisoning", v.budget.position))
    is_alone = len({variant.names["backbone"] for variant in exported}) == 1
    graphs: dict[str, dict[str, list[Variant]]] = defaultdict(lambda: defaultdict(list))
    for variant in exported:
        model = results.display.model(
            *variant.named("backbone", "defense").values(), alone=is_alone
        )
        label = only(variant.label, *MODEL_KEYS)
        # A setting that all of them have tells none apart.
        label = {k: v for k, v in label.items() if any(e.label.get(k) != v for e in exported)}
        graphs[_graph_title(variant, results)][joined(model, spelled(label))].append(variant)
    points = []
    for title, models in [*graphs.items()][:MOST_GRAPHS]:
        for series, variants in models.items():
            rows = [row for variant in variants for row in variant.rows if row.key in files]
            runs = {(row.split_seed, row.seed): files[row.key] for row in rows}
            by_epoch = pd.concat(map(pd.read_csv, runs.values())).groupby("epoch")
            names = variants[0].names
            colour = results.display.card("defense", names["defense"]).get("colour")
            for column, words in QUANTITIES.items():
                quantity = words.format(metric=metric_name(names["metric"]))
                curve = by_epoch[column].agg(["mean", "std"]).dropna(subset="mean").fillna(0)
                panel = f"{title}\n{quantity}"
                points += [
                    Point(panel, series, epoch, mean, std, quantity=quantity, colour=colour)
                    for epoch, mean, std in curve.itertuples()
                ]
    caption = CAPTION
    if len(graphs) > MOST_GRAPHS:
        caption += f" These are the first {MOST_GRAPHS} of {len(graphs)} graphs."
    panels = MOST_GRAPHS * len(QUANTITIES)
    return Chart("training", caption, points, "epochs", "epoch", most_panels=panels)


def write_tensorboard(out: Path, stored: Iterable[Result]) -> Path:
    """A run for each exported cell. Returns their folder."""
    from torch.utils.tensorboard import SummaryWriter  # noqa: PLC0415  It is optional.

    results = {result.key: result for result in stored}
    for key, path in _history_files(out, results.values()).items():
        result = results[key]
        words = [result.names[group] for group in ("dataset", "backbone", "attack", "defense")]
        name = re.sub(r"[^\w-]", "_", "-".join([*words, f"seed{result.seed}", key]))
        folder = out / "tensorboard" / name
        suffix = f".{result.exports[HISTORY]}"
        if any(folder.glob(f"*{suffix}")):
            continue
        # With `purge_step`, TensorBoard forgets an earlier training of this cell.
        with SummaryWriter(str(folder), purge_step=0, filename_suffix=suffix) as writer:
            for epoch, values in pd.read_csv(path, index_col="epoch").iterrows():
                for column, value in values.dropna().items():
                    writer.add_scalar(column, value, epoch)
    return out / "tensorboard"
