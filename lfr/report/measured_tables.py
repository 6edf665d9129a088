"""Tables of the graphs themselves: statistics (7), the spectrum's cost (10), and the theory."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from lfr.report import paper
from lfr.report.table import Entry, Table, summarise
from lfr.report.variants import Results, label, preferred, spelled

#: Each column's title, with the field that it shows and its decimal places.
Columns = Mapping[str, tuple[str, int]]

STATISTICS = {name.capitalize(): (name, 0) for name in ("nodes", "edges", "classes", "features")}
THEORY = {
    "Non-negative everywhere": ("assumption_everywhere", 3),
    "Non-negative at the flips": ("assumption_at_flips", 3),
    "In the robust interval": ("in_interval", 3),
    "Low moves less": ("moves_less", 3),
    "Absolute change, low": ("absolute_low", 6),
    "Absolute change, high": ("absolute_high", 6),
    "Relative change, low": ("relative_low", 5),
    "Relative change, high": ("relative_high", 5),
}


def _entries(
    results: Results,
    measure: str,
    lines: Sequence[dict[str, str]],
    columns: Columns,
    printed: Mapping[str, Sequence[float]],
) -> list[Entry]:
    found = [{key: variant.name(key) for key in lines[0]} for variant in results.find(measure)]
    entries = []
    for line in {spelled(line): line for line in [*lines, *found]}.values():
        variants = preferred(results.find(measure, **line))
        values: Sequence[float | None] = printed.get(line["dataset"], [None] * len(columns))
        for (column, (key, digits)), value in zip(columns.items(), values, strict=True):
            entries += [
                Entry(
                    line,
                    column,
                    settings=label(variant, variants),
                    paper=value,
                    digits=digits,
                    **summarise(variant, itemgetter(key)),
                )
                for variant in variants
            ] or [Entry(line, column, paper=value, digits=digits)]
    return entries


def measured_tables(results: Results) -> Iterator[Table]:
    datasets = [{"dataset": dataset} for dataset in paper.DATASETS]
    yield Table(
        "table_07",
        "Table 7: dataset statistics",
        _entries(
            results, "statistics", datasets, STATISTICS | {"Density": ("density", 4)}, paper.TABLE_7
        ),
        "Edges are undirected, without loops or repeats; for the citation graphs the paper counts "
        "citations. Density is 2E / N(N - 1); the paper's follows no one formula.",
    )
    times = {dataset: [seconds] for dataset, seconds in paper.TABLE_10.items()}
    yield Table(
        "table_10",
        "Table 10: seconds to get the low-frequency components",
        _entries(results, "spectrum_time", datasets, {"Seconds": ("spectrum_seconds", 1)}, times),
        "Uncached runs. The paper states no d, and used other hardware.",
    )
    attacks = [{"dataset": "cora", "attack": attack} for attack in paper.ATTACKS]
    yield Table(
        "theory",
        "The theory under attack",
        _entries(results, "spectrum_shift", attacks, THEORY, {}),
        "The first two columns are shares of eigenvectors that meet the proofs' assumption, up to "
        "sign. The next two are shares of pairs of a low and a high frequency. The changes are "
        "means over eigenvalues, from exact recomputation.",
    )
