"""The paper's claims, each judged from the rows of `protocol=paper`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from lfr.report import paper
from lfr.report.accuracy_tables import Column
from lfr.report.statistics import Baselines, Estimate, combined
from lfr.report.variants import Results

#: A loss of clean accuracy smaller than this counts as none.
NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Verdict:
    claim: str
    bar: float  # the claim is that the gain exceeds this
    gain: Estimate | None
    basis: list[str]  # the comparisons that went in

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
        }


def verdicts(results: Results) -> list[Verdict]:
    plain, unshared = Baselines(results), Baselines(results, "lfr_noshare")

    def judge(
        claim: str,
        attacks: Sequence[str],
        datasets: Sequence[str] = paper.DATASETS,
        baselines: Baselines = plain,
        bar: float = 0.0,
    ) -> Verdict:
        gains = {}
        for dataset, backbone, attack in product(datasets, paper.BACKBONES, attacks):
            variants = Column("", attack, "lfr").variants(results, (dataset, backbone, "paper"))
            gain = baselines.gain(variants[0]) if variants else None
            if gain and gain.error is not None:
                names = (dataset, backbone, attack) if len(attacks) > 1 else (dataset, backbone)
                gains[" ".join(paper.title(name, "clean") for name in names)] = gain
        return Verdict(claim, bar, combined(gains.values()), list(gains))

    return [
        *(judge(f"LFR beats its backbone under {paper.title(a)}", [a]) for a in paper.ATTACKS),
        judge("LFR costs no clean accuracy (under one point)", ["none"], bar=-NEGLIGIBLE),
        judge("Sharing weights beats NoShare under Mettack", ["mettack"], baselines=unshared),
        judge("LFR helps under heterophily", ["none", "mettack"], paper.HETEROPHILOUS),
    ]
