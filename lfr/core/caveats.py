"""What a reader must know about a result, as a code with values.

Code decides by the code. The sentence is made at the very end, and is never read back.
"""

from dataclasses import dataclass
from typing import Any, Self

#: A result with a warning may mislead. Tables mark it with †, and never make it bold.
WARNINGS = {
    "no_adaptive": "no adaptive attack ran",
    "no_gradient": "no gradient attack met this model",
    "transfer_wins": "a transferred attack beats the adaptive ones",
    "rises": "accuracy rises with the budget",
    "like_random": "no more harm than random flips",
    "low_effort": "the suite ran at an effort of only {effort:g}",
    "above_certificate": "the attack stayed far above the certified worst case",
    "one_class": "the model predicts one class for all or nearly all of the test items",
    "memorised": "it trained on these very nodes, and may have memorised their clean graph",
    "few_candidates": "it was tuned over only the first {count} candidate(s), as the others did "
    "not fit in memory{advice}",
    "unhashed": "it may be from before an edit of its plug-in; rerun=cells makes sure",
    "file_written": "{file} was written after this ran; repeat the command",
    "data": "{text}",  # in the words of the data's reader
    # Only a table can see these, as they concern several results.
    "other_targets": "a rival's backbone has other settings, and so other targets",
    "local_harms_more": "an attack under a local budget did more harm",
    "attacks_missed": "may be too high, as it has not met {attacks}",
}
#: A result with a shortfall did not get all that its settings asked for. Tables add a footnote.
SHORTFALLS = {
    "few_flips": "only {made} of {budget} flips were made",
    "few_targets": "only {found} correct test nodes for {asked} targets",
    "blocked_targets": "no allowed flip left for {count} target(s)",
    "replaced_setting": "the defense has its own value in place of {setting}",
}
#: Settings that trade exactness for time. Tables mark their results with ≈.
APPROXIMATIONS = {
    "grouped": "targets share trainings",
    "polynomial": "a polynomial stands in for the eigenvectors",
    "stride": "one step stands in for several epochs",
    "products": "matrix products stand in for the decomposition",
}
#: These change no mark. The column `reason` has them.
REMARKS = {
    "isolated_targets": "{count} target(s) of degree 0",
    "remark": "{text}",  # in the words of the defense
}
MESSAGES = WARNINGS | SHORTFALLS | APPROXIMATIONS | REMARKS


@dataclass(frozen=True)
class Caveat:
    """One entry of `MESSAGES`, with the values that fill it in."""

    code: str
    values: tuple[tuple[str, Any], ...] = ()  # pairs of a name and a value, which can be hashed

    @classmethod
    def of(cls, code: str, **values: Any) -> Self:
        return cls(code, tuple(sorted(values.items())))

    @property
    def text(self) -> str:
        return MESSAGES[self.code].format(**dict(self.values))

    def __str__(self) -> str:
        return self.text
