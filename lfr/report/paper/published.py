"""The numbers that the paper prints, and whether ours bear them out."""

from typing import Any

from lfr.report.paper import Spec
from lfr.report.statistics import Estimate
from lfr.report.table import Entry

SIGNIFICANT = 0.05
#: What our gain's interval says of the paper's gain.
OUTCOMES = {
    "reproduced": "it is above 0 and reaches the paper's gain",
    "smaller": "it is above 0 but below the paper's gain",
    "not found": "it holds 0 but not the paper's gain",
    "reversed": "it is below 0",
    "no claim": "the paper has a loss",
    "unclear": "it holds both 0 and the paper's gain, or there is none",
}


def outcome(gain: Estimate, paper_gain: float) -> str:
    low, high = gain.interval
    if paper_gain <= 0:
        return "no claim"
    if low is None or high is None:
        return "unclear"
    if high < 0:
        return "reversed"
    if high < paper_gain:
        return "smaller" if low > 0 else "not found"
    return "reproduced" if low > 0 else "unclear"


def _printed(spec: Spec, line: dict[str, str], title: str) -> tuple[Any, Any]:
    """The paper's number and its ±."""
    numbers = spec["printed"].get(" ".join(v for k, v in line.items() if k != "protocol"))
    number = numbers[list(spec["columns"]).index(title)] if numbers else None
    return (number[0], number[1]) if isinstance(number, list) else (number, None)


def beside_paper(spec: Spec, entry: Entry, gain: Estimate | None = None) -> dict[str, Any]:
    """The CSV's columns for the paper's number, and for whether ours says the same."""
    if "printed" not in spec:
        return {}
    paper, std = _printed(spec, entry.line, entry.column)
    mean = entry.score.mean
    over = spec["columns"][entry.column].get("over")
    columns = {"paper": paper, "paper_std": std, "agrees": None}
    if paper is not None and mean is not None:
        columns["difference"] = mean - paper
        if spec.get("agreement") == "digits":
            columns["agrees"] = round(mean, entry.digits) == paper
        elif spec.get("agreement") == "test":
            columns["agrees"] = (mean < SIGNIFICANT) == (paper < SIGNIFICANT)
    if paper is not None and over:
        columns["paper_gain"] = round(paper - _printed(spec, entry.line, over)[0], 3)
        if gain:
            word = outcome(gain, columns["paper_gain"])
            columns |= {"gain": gain.mean, "p_value": gain.p_value, "outcome": word}
            columns["agrees"] = None if word in ("unclear", "no claim") else word == "reproduced"
    return columns
