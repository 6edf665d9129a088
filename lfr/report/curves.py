"""The comparison's figure: each model against the attack's budget."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lfr.report.budget import Budget
from lfr.report.chart import Chart, Point
from lfr.report.factors import MODEL, Compared
from lfr.report.standings import Standing
from lfr.report.statistics import pooled
from lfr.report.threats import axis_of
from lfr.report.variants import Results, Variant
from lfr.report.words import joined

CAPTION = (
    "{} against the budget, on the splits that a curve's points share. "
    "Bars are 95 % intervals of the means."
)


class Model(NamedTuple):
    graph: str
    backbone: str
    defense: str
    settings: str

    @classmethod
    def of(cls, item: Compared) -> "Model":
        # What is shipped depends on the dataset, and a curve has one label in all panels.
        apart = [key for key in item.shown if not item.departs(key)]
        place = item.label("dataset", apart), item.label("protocol", apart)
        graph = ", ".join(name for name in place if name != "paper")
        settings = joined(*(item.words(group, apart) for group in MODEL))
        return cls(graph, item.variant.names["backbone"], item.variant.names["defense"], settings)

    def title(self, results: Results, *, alone: bool) -> str:
        return joined(
            results.display.model(self.backbone, self.defense, alone=alone), self.settings
        )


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


def _curves(ranked: Sequence[Standing]) -> dict[tuple[Model, str, Budget], list[Variant]]:
    """By model, attack and threat, the variants of each attack at its budgets."""
    levels: dict[tuple[Model, str, Budget], list[Variant]] = defaultdict(list)
    for standing in ranked:
        budget = standing.variant.budget
        if standing.variant.finished and budget.mode and budget.level is not None:
            attack = standing.item.label("attack", [budget.level_key])
            levels[Model.of(standing.item), attack, budget.threat].append(standing.variant)
    return levels


def budget_chart(results: Results, ranked: Sequence[Standing], fewest_budgets: int = 2) -> Chart:
    """A curve for each contestant, with the clean result at 0. Rivals share a panel."""
    of_attacks = results.layout.compare == "attack"
    scale = 100 if results.layout.percent else 1
    unattacked = (one for one in ranked if one.variant.finished and not one.variant.mode)
    clean = {
        Model.of(one.item): one.variant for one in sorted(unattacked, key=lambda s: s.variant.draws)
    }
    curves = {key: curve for key, curve in _curves(ranked).items() if len(curve) >= fewest_budgets}
    # The leaderboards draw the worst cases, so among defenses they give way to any other attack.
    singles = {key: curve for key, curve in curves.items() if of_attacks or not curve[0].is_suite}
    curves = singles or curves
    is_alone = len({model.backbone for model, *_ in curves if model.defense != "none"}) == 1
    points = []
    for (model, attack, threat), curve in curves.items():
        name = model.title(results, alone=is_alone)
        panel = f"{name}\n{threat.words()}, {threat.mode}" if of_attacks else attack
        for variant in _on_shared_splits(curve, clean.get(model)):
            estimate = pooled(variant)
            bound = variant.proof.bound
            if estimate:
                point = Point(
                    panel=f"{model.graph}\n{panel}",
                    series=attack if of_attacks else name,
                    at=variant.budget.position,
                    value=scale * estimate.mean,
                    error=scale * estimate.margin,
                    marks=variant.marks,
                    proof=variant.proof._replace(bound=bound and scale * bound),
                    quantity="{metric} (%)" if results.layout.percent else "{metric}",
                    axis=axis_of(curve[0]),
                )
                points.append(point.within(results, None if of_attacks else model.defense))
    caption = CAPTION.format("Each attack" if of_attacks else "Each model")
    return Chart("comparison", caption, points, gives_way=not singles)
