"""A laid-out table as Markdown or LaTeX. Users' text stays text in both."""

import re
from dataclasses import dataclass, field

#: A longer table is cut, so that each piece fits a page.
LINES_PER_PAGE = 36
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: f"{{{character}}}" for character in "[]*"}  # which \\ would take as its argument
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "α": r"$\alpha$", "Â": r"\^A", "–": "--", "…": r"\ldots{}"}
    | {"†": r"\dag{}"}
)


@dataclass(frozen=True)
class Grid:
    """A table laid out for reading: each cell is its text and the number of its footnote, or 0."""

    header: list[str]
    lines: list[list[tuple[str, int]]]
    footnotes: list[str]
    ranks: dict[tuple[int, int], int] = field(default_factory=dict)  # by line and column: 1 or 2


def without_folders(text: str) -> str:
    """Of each absolute path, only the file and the folder that it is in."""
    return re.sub(r"(?<![^\s='\"])/(?:[^/=]+/)*([^/=]+/)", r"…/\1", text)


def markdown(grid: Grid, caption: str, note: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))

    def cell(text: str, footnote: int, rank: int) -> str:
        styled = ("{}", "**{}**", "<ins>{}</ins>")[rank].format(plain(text))
        return styled + (f"<sup>{footnote}</sup>" if footnote else "")

    rows = [list(map(plain, grid.header)), ["---"] * len(grid.header)]
    rows += [
        [cell(*content, grid.ranks.get((i, j), 0)) for j, content in enumerate(line)]
        for i, line in enumerate(grid.lines)
    ]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows) if grid.lines else "No rows yet."
    notes = [f"<sup>{n}</sup> {plain(text)}" for n, text in enumerate(grid.footnotes, 1)]
    return "\n\n".join(filter(None, [f"**{plain(caption)}**", body, plain(note), *notes])) + "\n"


def latex(grid: Grid, caption: str, note: str, name: str) -> str:
    def plain(text: str) -> str:
        return re.sub(r"(?<![\w=-])-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))

    def cell(text: str, footnote: int, rank: int) -> str:
        styled = ("%s", r"\textbf{%s}", r"\underline{%s}")[rank] % plain(text)
        return styled + (f"$^{{{footnote}}}$" if footnote else "")

    caption = re.sub(r"^Table \d+: (?!t-)(.)|^Table \d+: ", lambda m: (m[1] or "").upper(), caption)
    pieces = []
    for first in range(0, len(grid.lines) or 1, LINES_PER_PAGE):
        lines = grid.lines[first : first + LINES_PER_PAGE]
        rows = [
            " & ".join(cell(*content, grid.ranks.get((i, j), 0)) for j, content in enumerate(line))
            for i, line in enumerate(lines, first)
        ]
        marks = sorted({footnote for line in lines for _, footnote in line} - {0})
        notes = [plain(note), *(f"$^{{{n}}}${plain(grid.footnotes[n - 1])}." for n in marks)]
        pieces += [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{plain(caption)}{' (continued)' if first else ''}.}}",
            rf"\label{{tab:{name}{f'_{first // LINES_PER_PAGE + 1}' if first else ''}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * max(1, len(grid.header))}}}",
            r"\toprule",
            " & ".join(map(plain, grid.header or ["No rows yet"])) + r" \\ \midrule",
            *(row + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip{{\footnotesize\raggedright {' '.join(filter(None, notes))}\par}}",
            r"\end{table}",
        ]
    return "\n".join(pieces) + "\n"
