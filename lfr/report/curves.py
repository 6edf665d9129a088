"""The comparison's figure: each model against the attack's budget."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lfr.report.chart import Chart, Point
from lfr.report.factors import MODEL, Compared
from lfr.report.table import Score
from lfr.report.threats import axis_of
from lfr.report.variants import Results, Variant
from lfr.report.words import joined

CAPTION = (
    "Each model against the attack's budget, on the splits that its points share. "
    "Bars are one standard deviation."
)


class _Model(NamedTuple):
    graph: str
    backbone: str
    defense: str
    settings: str

    @classmethod
    def of(cls, item: Compared) -> "_Model":
        # What is shipped depends on the dataset, and a curve has one label in all panels.
        apart = [key for key in item.shown if not item.departs(key)]
        place = item.label("dataset", apart), item.label("protocol", apart)
        graph = ", ".join(name for name in place if name != "paper")
        settings = joined(*(item.words(group, apart) for group in MODEL))
        return cls(graph, item.variant.names["backbone"], item.variant.names["defense"], settings)


def _on_shared_splits(attacked: Sequence[Variant], clean: Variant | None) -> list[Variant]:
    """The points of a curve. A mean over other splits than its neighbours' could make it rise."""
    shared = set.intersection(*({*variant.split_numbers.values()} for variant in attacked))
    if clean and shared & {*clean.split_numbers.values()}:
        attacked = [clean, *attacked]
        shared &= {*clean.split_numbers.values()}
    return [
        variant.on([seed for seed, split in variant.split_numbers.items() if split in shared])
        for variant in attacked
        if shared
    ]


def budget_chart(results: Results, items: Sequence[Compared]) -> Chart:
    """A panel for each attack that ran at several budgets. The clean result stands at 0."""
    levels: dict[tuple[_Model, str], dict[float, Variant]] = defaultdict(dict)
    clean = {}
    for item in items:
        variant = item.variant
        if variant.finished and not variant.mode:
            clean[_Model.of(item)] = variant
        elif variant.finished and variant.budget.level is not None:
            attack = item.label("attack", [variant.budget.level_key])
            levels[_Model.of(item), attack][variant.budget.level] = variant
    curves = {key: [*points.values()] for key, points in levels.items() if len(points) > 1}
    # The leaderboards draw the worst cases, so here they give way to any other attack.
    single_attacks = {key: curve for key, curve in curves.items() if not curve[0].is_suite}
    curves = single_attacks or curves
    is_alone = len({model.backbone for model, _ in curves if model.defense != "none"}) == 1
    points = []
    for (model, attack), curve in curves.items():
        name = results.display.model(model.backbone, model.defense, alone=is_alone)
        for variant in _on_shared_splits(curve, clean.get(model)):
            score = Score.of(variant)
            point = Point(
                panel=f"{model.graph}\n{attack}",
                series=joined(name, model.settings),
                at=variant.budget.position,
                value=score.mean or 0.0,
                error=score.std or 0.0,
                marks=score.marks,
                proof=score.proof,
                axis=axis_of(curve[0]),
            )
            points.append(point.within(results, model.defense))
    return Chart("comparison", CAPTION, points, gives_way=not single_attacks)
