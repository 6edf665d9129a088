"""The paper's claims, each judged from the rows of `protocol=paper`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

from lfr.report import paper
from lfr.report.accuracy_tables import Column
from lfr.report.statistics import NEGLIGIBLE, Baselines, Estimate, combined
from lfr.report.variants import Results

Names = tuple[str, ...]  # the titles of a graph, a backbone, and perhaps an attack
POPULATIONS = {
    "split": "new splits of these graphs, each attacked afresh",
    "graph": "graphs like these, as each has one split",
}

#: The problems that Appendix G names, each with the attacks and the datasets that judge it.
APPENDIX_G = (
    (paper.LINKS, "link prediction", ("random", "pgd", "grbcd"), paper.DATASETS),
    (paper.GRAPHS, "graph classification", ("random", "pgd", "grbcd"), ("mutag", "proteins")),
)


@dataclass(frozen=True)
class Verdict:
    claim: str
    bar: float  # the claim is that the gain exceeds this
    gain: Estimate | None
    basis: list[str]  # the comparisons that went in
    scope: str = ""  # their graphs, each with its backbones and splits
    left_out: str = ""
    doubts: tuple[str, ...] = ()

    @property
    def word(self) -> str:
        low, high = self.gain.interval if self.gain else (None, None)
        if low is not None and low > self.bar:
            return "supported"
        return "contradicted" if high is not None and high < self.bar else "inconclusive"

    def record(self) -> dict[str, object]:
        low, high = self.gain.interval if self.gain else (None, None)
        numbers = {"gain": self.gain.mean if self.gain else None, "low": low, "high": high}
        return {
            "claim": self.claim,
            "verdict": self.word,
            **numbers,
            "basis": "; ".join(self.basis),
            "scope": self.scope,
            "population": POPULATIONS[self.gain.unit] if self.gain and low is not None else "",
            "left_out": self.left_out,
            "doubts": "; ".join(self.doubts),
        }


def _balanced(gains: dict[Names, Estimate]) -> dict[Names, Estimate]:
    """On each graph, the comparisons with the most splits. A single one counts only if all are."""
    fullest: dict[str, set[int]] = {}
    for (graph, *_), gain in gains.items():
        fullest[graph] = max(fullest.get(graph, set()), set(gain.splits), key=len)
    fewest = min(2, max(map(len, fullest.values()), default=0))
    return {
        names: gain
        for names, gain in gains.items()
        if set(gain.splits) == fullest[names[0]] and len(gain.splits) >= fewest
    }


def _listed(comparisons: Iterable[Names], splits: Mapping[str, list[int]] | None = None) -> str:
    by_graph = defaultdict(list)
    for graph, *rest in comparisons:
        by_graph[graph].append(" ".join(rest))
    return "; ".join(
        f"{graph} ({', '.join(parts)})"
        + (f" on split {', '.join(map(str, splits[graph]))}" if splits else "")
        for graph, parts in by_graph.items()
    )


def verdicts(results: Results) -> list[Verdict]:
    index = cache(Baselines)

    def judge(
        claim: str,
        attacks: Sequence[str],
        datasets: Sequence[str] = paper.DATASETS,
        baseline: str = "none",
        bar: float = 0.0,
        results: Results = results,
    ) -> Verdict:
        plain, baselines = index(results, "none"), index(results, baseline)
        gains, hurt = {}, {}
        for dataset, backbone, attack in product(datasets, paper.BACKBONES, attacks):
            variants = Column("", attack, "lfr").variants(results, (dataset, backbone, "paper"))
            if variants and (gain := baselines.gain(variants[0])):
                names = (dataset, backbone, attack) if len(attacks) > 1 else (dataset, backbone)
                titles = tuple(paper.title(name, "clean") for name in names)
                gains[titles], hurt[titles] = gain, attack == "none" or plain.is_hurt(variants[0])
        # Where no clean rows can tell, another backbone on the same graph speaks for this one.
        unhurt = {names[0] for names in hurt if hurt[names] is False}
        harmless = {names for names in hurt if not hurt[names] and names[0] in unhurt}
        used = _balanced({names: gain for names, gain in gains.items() if names not in harmless})
        reasons = {
            "the attack is not seen to hurt": harmless,
            "they have too few splits": gains.keys() - harmless - used.keys(),
        }
        left_out = ", and as ".join(
            f"{why}: {_listed(sorted(names))}" for why, names in reasons.items() if names
        )
        splits = {names[0]: sorted(gain.splits) for names, gain in used.items()}
        basis = [" ".join(names) for names in used]
        doubts = tuple(dict.fromkeys(doubt for gain in used.values() for doubt in gain.doubts))
        scope = _listed(used, splits)
        return Verdict(claim, bar, combined(used.values()), basis, scope, left_out, doubts)

    return [
        *(judge(f"LFR beats its backbone under {paper.title(a)}", [a]) for a in paper.ATTACKS),
        judge("LFR costs no clean accuracy (under one point)", ["none"], bar=-NEGLIGIBLE),
        judge("Sharing weights beats NoShare under Mettack", ["mettack"], baseline="lfr_noshare"),
        judge("LFR helps under heterophily", ["none", "mettack"], paper.HETEROPHILOUS),
        *(
            judge(f"LFR beats its backbone under attack in {words}", attacks, data, results=other)
            for kind, words, attacks, data in APPENDIX_G
            if (other := results.others.get(kind))
        ),
    ]
