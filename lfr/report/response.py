"""The frequency responses that backbones have learned, beside the bands of a fixed filter."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lfr.report.chart import Chart, Guide, Point
from lfr.report.paper import layouts
from lfr.report.variants import MODEL_KEYS, Results, Row, Variant, only, without
from lfr.report.words import joined, spelled

NAME = "response"
COLUMNS = ["dataset", "problem", "backbone", "defense", "settings", "eigenvalue", "share_below"]
COLUMNS += ["mean", "std", "splits"]
#: The shares are estimates, so they may stay just below 1.
NEARLY_ALL = 0.995


def comparable(gains: np.ndarray) -> np.ndarray:
    """The gains [runs, λ], each run at most 1 in size. A network can undo its sign and scale.

    The runs take the sign in which they agree, as the gain at any one λ may be next to 0.
    """
    scaled = gains / np.abs(gains).max(1, keepdims=True).clip(min=1e-30)
    common = np.linalg.svd(scaled, full_matrices=False)[2][0]
    aligned = np.where((scaled @ common < 0)[:, None], -scaled, scaled)
    return -aligned if aligned[:, 0].mean() < 0 else aligned


def _curve(rows: Sequence[Row]) -> pd.DataFrame:
    """The mean filter, up to the highest eigenvalue. Beyond it a filter is untrained."""
    shares = np.maximum.accumulate(np.mean([row.response["share_below"] for row in rows], 0))
    end = min(len(shares), np.count_nonzero(shares < NEARLY_ALL) + 1)
    gains = comparable(np.array([row.response["gains"][:end] for row in rows], float))
    splits = pd.DataFrame(gains).groupby(np.array([row.split_seed for row in rows])).mean()
    columns = {"eigenvalue": np.linspace(0, 2, len(shares))[:end], "share_below": shares[:end]}
    return pd.DataFrame(
        columns | {"mean": splits.mean(), "std": splits.std(), "splits": len(splits)}
    )


def _models(results: Results) -> list[Variant]:
    """Each model, with a row for each training. Under evasion, every attack meets the same one."""
    defenses = layouts()[NAME]["defenses"]
    trainings: dict[tuple[object, ...], dict[tuple[int, int], Row]] = defaultdict(dict)
    models: dict[tuple[object, ...], Variant] = {}
    for variant in (v for v in results.variants if v.names["defense"] in defenses):
        names = variant.named("dataset", "problem", "backbone", "protocol", "metric").values()
        setup = spelled(variant.apart_from("attack.", "flips"))
        key = *names, defenses.index(variant.names["defense"]), setup
        for row in variant.finished:
            if row.response:
                models.setdefault(key, variant)
                trainings[key].setdefault((row.split_seed, row.seed), row)
    return [models[key].with_rows(trainings[key].values()) for key in sorted(models)]


def response(results: Results) -> tuple[pd.DataFrame, Chart]:
    spec = layouts()[NAME]
    display = results.display
    models = _models(results)
    mixed = [name for name in ("protocol", "metric") if len({m.names[name] for m in models}) > 1]
    frames = []
    points = []
    guides: dict[tuple[str, float], Guide] = {}
    for model in models:
        curve = _curve(model.rows)
        label = without(model.label, "attack.")
        frames.append(curve.assign(**model.names, settings=spelled(label))[COLUMNS])
        # A setting that all of them have tells none apart.
        label = {k: v for k, v in label.items() if any(m.label.get(k) != v for m in models)}
        graph = spelled(without(label, *MODEL_KEYS) | model.named(*mixed))
        panel = f"{display.of(model, 'problem')}\n{joined(display.of(model, 'dataset'), graph)}"
        series = display.model(model.names["backbone"], model.names["defense"], alone=False)
        series = joined(series, spelled(only(label, *MODEL_KEYS)))
        colour = display.card("defense", model.names["defense"]).get("colour")
        points += [
            Point(panel, series, at, mean, std, quantity="gain, scaled", colour=colour)
            for at, mean, std in curve[["eigenvalue", "mean", "std"]].fillna(0).to_numpy()
        ]
        for share in spec["bands"]:
            edge = float(np.interp(share, curve.share_below, curve.eigenvalue))
            words = spec["band"].format(share=f"{100 * share:g} %")
            guides.setdefault((panel, share), Guide(panel, words, edge, shaded=True))
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=COLUMNS)
    return frame, Chart(NAME, spec["caption"], points, "bands", spec["axis"], [*guides.values()])
