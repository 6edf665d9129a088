"""Appendix G's table: each backbone with and without LFR, on links and on whole graphs."""

from operator import itemgetter

from lfr.report import paper
from lfr.report.gains import INTERVALS, caveats, in_order, interval_fields
from lfr.report.statistics import Baselines
from lfr.report.table import ABSENT, Entry, Table, summarise
from lfr.report.variants import Results, label, preferred

GROUPS = ("dataset", "backbone", "attack", "protocol")


def _entries(results: Results) -> list[Entry]:
    baselines, entries = Baselines(results), []
    for place in in_order(results.find(defense="lfr"), GROUPS):
        names = dict(zip(GROUPS, place, strict=True))
        line, variants = {"task": results.title, **names}, results.named(**names, defense="lfr")
        for variant in preferred(variants):
            baseline, settings = baselines.of(variant), label(variant, variants)
            for column, own in (("Undefended", baseline), ("LFR", variant)):
                fields = summarise(own, itemgetter("accuracy")) if own else {}
                entries.append(Entry(line, column, settings=settings, **fields))
            if gain := baselines.gain(variant):
                reason = caveats(gain, baselines.is_hurt(variant))
                fields = interval_fields(gain)
                entries.append(Entry(line, "Gain", settings=settings, reason=reason, **fields))
    return entries


def appendix_g(results: Results) -> Table:
    kinds = [other for kind, other in results.others.items() if kind in paper.APPENDIX_G]
    entries = [entry for other in kinds for entry in _entries(other)]
    note = f"Mean ± standard deviation over the runs, and LFR's paired gain. {INTERVALS}"
    title = "Appendix G: LFR on links and on whole graphs"
    return Table("appendix_g", title, entries, note, results.display, ABSENT)
