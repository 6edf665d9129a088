"""The frequency responses that backbones have learned, beside the bands of a fixed filter."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lfr.report.chart import Chart, Guide, Point, sentences
from lfr.report.paper import layouts
from lfr.report.variants import OWN, Results, Variant, spelled
from lfr.store import Row

NAME = "response"
COLUMNS = ["dataset", "problem", "backbone", "defense", "settings", "eigenvalue", "share_below"]
COLUMNS += ["mean", "std", "splits"]
#: The shares are estimates, so they may stay just below 1.
NEARLY_ALL = 0.995


def comparable(gains: np.ndarray) -> np.ndarray:
    """[runs, λ], each with a largest size of 1. A network can undo its filter's sign and scale.

    The runs take the sign in which they agree, as the gain at any one λ may be next to 0.
    """
    scaled = gains / np.abs(gains).max(1, keepdims=True).clip(min=1e-30)
    common = np.linalg.svd(scaled, full_matrices=False)[2][0]
    aligned = np.where((scaled @ common < 0)[:, None], -scaled, scaled)
    return -aligned if aligned[:, 0].mean() < 0 else aligned


def _curve(rows: Sequence[Row]) -> pd.DataFrame:
    """Up to the graph's highest eigenvalue: beyond it a filter is untrained, and may be huge."""
    shares = np.maximum.accumulate(np.mean([row["response"]["share_below"] for row in rows], 0))
    end = min(len(shares), np.count_nonzero(shares < NEARLY_ALL) + 1)
    gains = comparable(np.array([row["response"]["gains"][:end] for row in rows], float))
    splits = pd.DataFrame(gains).groupby(np.array([row["split_seed"] for row in rows])).mean()
    columns = {"eigenvalue": np.linspace(0, 2, len(shares))[:end], "share_below": shares[:end]}
    return pd.DataFrame(
        columns | {"mean": splits.mean(), "std": splits.std(), "splits": len(splits)}
    )


def _models(results: Results) -> list[tuple[Variant, list[Row]]]:
    """Each with a row for each training. Under evasion, every attack meets the same one."""
    defenses, names = layouts()[NAME]["defenses"], ("dataset", "problem", "backbone", "protocol")
    trainings: dict[tuple[object, ...], dict[tuple[int, int], Row]] = defaultdict(dict)
    for row in results.rows:
        if row.get("response") and row["status"] == "ok" and row["defense"] in defenses:
            model = *map(row.get, names), row["metric"], defenses.index(row["defense"])
            setup = spelled(row["variant"].apart_from("attack.", "flips"))
            trainings[*model, setup].setdefault((row["split_seed"], row["seed"]), row)
    runs = [[*trainings[key].values()] for key in sorted(trainings)]
    return [(rows[0]["variant"], rows) for rows in runs]


def response(results: Results) -> tuple[pd.DataFrame, Chart]:
    spec, display, models = layouts()[NAME], results.display, _models(results)
    mixed = [name for name in ("protocol", "metric") if len({m.name(name) for m, _ in models}) > 1]
    frames, points, guides = [], [], dict[tuple[str, float], Guide]()
    for variant, rows in models:
        curve, names = _curve(rows), variant.names("dataset", "problem", "backbone", "defense")
        label = {k: v for k, v in variant.label.items() if not k.startswith("attack.")}
        frames.append(curve.assign(**names, settings=spelled(label))[COLUMNS])
        # A setting that all of them have tells none apart.
        label = {k: v for k, v in label.items() if any(m.label.get(k) != v for m, _ in models)}
        own = {k: v for k, v in label.items() if k.startswith(("backbone.", *OWN))}
        others = variant.names(*mixed)
        panel = f"{display.title('problem', names['problem'])}\n"
        panel += sentences(
            [display.title("dataset", names["dataset"]), spelled(label | others, own)]
        )
        series = display.model(names["backbone"], names["defense"], alone=False)
        series = sentences([series, spelled(own)])
        colour = display.card("defense", names["defense"]).get("colour")
        for at, mean, std in curve[["eigenvalue", "mean", "std"]].fillna(0).to_numpy():
            points.append(
                Point(panel, series, at, mean, std, quantity="gain, scaled", colour=colour)
            )
        for share in spec["bands"]:
            edge = float(np.interp(share, curve.share_below, curve.eigenvalue))
            words = spec["band"].format(share=f"{100 * share:g} %")
            guides.setdefault((panel, share), Guide(panel, words, edge, shaded=True))
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=COLUMNS)
    return frame, Chart(NAME, spec["caption"], points, "bands", spec["axis"], [*guides.values()])
