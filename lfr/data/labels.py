"""Labels as files hold them → class numbers."""

import re
import unicodedata

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED
from lfr.data.numerals import amount, number
from lfr.data.options import Unclear, Unsettled, listed, short
from lfr.data.parts import Parts

#: Each may be a class or may mean none, so the user has to say which. It fits letters alone.
_NO_LABEL = re.compile(
    r"na|nan|nd|none|null|nil|blank|empty|missing|tbd|pending|unk|unset|novalue|nodata"
    r"|(un|not|no)(known|label+ed|label|class|classified|categori[sz]ed|assigned|defined"
    r"|determined|specified|annotated|available|applicable|set|rated)"
    r"|keineangabe|unbekannt|inconnue?|desconocid[oa]|desconhecid[oa]|sconosciut[oa]|onbekend|未知|不明"
)
#: Marks that letters alone would not show: dashes, -1, "k.A.", and Excel's errors in any language.
_NO_LABEL_MARK = re.compile(
    r"[?.*_–—-]+|-1([.,]0+)?|(?i:k\.\s?a|n\.\s?[bcv]|s\.\s?[do])\.?|(?i:s/[do]|n/[bc])"
    r"|#(NV|YOK|HIÁNYZIK|NEDOSTUPNÝ|NENÍ_K_DISPOZICI|\w+/\w+|[\w/¡¿ ]+[!?])"
)
#: Surveys, image formats and torch's losses have these for a missing number.
_SENTINELS = (-9999, -999, -100, -99, -9, 99, 255, 999, 9999, 65535)
#: A class needs this many nodes to have one in each part of a split.
SPLITTABLE = 3
#: More whole numbers than this are classes only if they are numbered as classes are.
_FEW_CLASSES = 10
_BINS = 4


def may_mean_none(label: str) -> bool:
    letters = re.sub(r"[\W_]", "", label.lower())
    return bool(_NO_LABEL.fullmatch(letters) or _NO_LABEL_MARK.fullmatch(label))


def are_not_classes(labels: np.ndarray | list[str]) -> bool:
    """Whether most of these labels stand nearly alone, as names and measurements do."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(2 * counts[counts < SPLITTABLE].sum() > len(labels))


def repeats_as_classes(values: np.ndarray | list[str]) -> bool:
    known = np.asarray(values)[np.asarray(values).astype(str) != ""]
    return len(np.unique(known)) > 1 and not are_not_classes(known)


def _sentinels(values: np.ndarray) -> np.ndarray:
    """Which of these distinct numbers stand far apart from the rest, as -99 and 999 do."""
    odd = np.isin(values, _SENTINELS)
    rest = values[~odd]
    if len(rest) < 2 or not ((rest >= 0) & (rest % 1 == 0)).all():
        return np.zeros(len(values), bool)
    return np.asarray(odd & ((values < 0) | (values > 2 * rest.max())))


def _is_histogram(counts: np.ndarray) -> bool:
    """Whether the counts rise to one peak and then die away to nearly none, apart from noise."""
    peak = int(counts.argmax())
    smooth = np.concatenate(
        [np.maximum.accumulate(counts[:peak]), np.minimum.accumulate(counts[peak:])]
    )
    fits = (abs(counts - smooth) <= 3 * np.sqrt(np.maximum(counts, smooth))).all()
    steps = np.count_nonzero(counts >= counts[peak] / 10)
    return bool(fits and steps > 3 and counts[-3:].min() < min(SPLITTABLE, counts[peak] / 5))


def _measurement(values: np.ndarray) -> str | None:
    """What these numbers look like, unless they look like classes."""
    distinct = np.unique(values).astype(float)
    if len(distinct) <= 2:
        return None
    if (distinct % 1).any() or are_not_classes(values):
        return "measurements"
    if distinct[0] >= 1900 and distinct[-1] <= 2100:
        return "years"
    span = distinct[-1] - distinct[0] + 1
    if len(distinct) > _FEW_CLASSES and (
        abs(distinct[0]) >= _FEW_CLASSES or span > 2 * len(distinct)
    ):
        return "counts or amounts"
    if len(distinct) > 6 and span <= 2 * len(distinct):
        counts = np.bincount((values - distinct[0]).astype(np.int64))
        return "counts" if _is_histogram(counts) else None
    return None


def _binned(values: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes of about equal size, each named by its range."""
    cuts = np.quantile(values, np.arange(1, bins) / bins, method="lower")
    codes = np.unique(np.searchsorted(np.unique(cuts), values), return_inverse=True)[1]
    parts = [values[codes == code] for code in range(codes.max() + 1)]
    return np.array([f"{part.min():.10g} to {part.max():.10g}" for part in parts]), codes


def whole(label: str) -> str:
    """`1.0` as `1`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def _essence(label: str) -> object:
    """What is left without case, spacing, punctuation between words, and the order of a set."""
    if not np.isnan(value := number(label)):
        return value
    text = unicodedata.normalize("NFKC", label).lower().strip("[]")
    parts = re.split(r"[;|,]|^:|(?<=\w):(?=\w)", text)
    return frozenset(re.sub(r"""[\s_.'"]|(?<=\w)-(?=\w)""", "", part) for part in parts) - {""}


def _ask_if_none(parts: Parts, where: str, markers: list, others: int) -> None:
    """`others` counts the classes besides the `markers`."""
    cause = f"{where}: the label {listed(markers)} may mean there is none."
    unlabelled = parts.options.unlabelled
    if unlabelled is None and others < 2:
        raise Unsettled(f"{cause} Two classes are needed, so it could be one.", unlabelled=())
    if unlabelled is None:
        question = Unsettled(
            f"{cause} It could be read as unlabelled.",
            otherwise="For a class, set dataset.unlabelled to an empty list.",
            python="Set those labels to -1, or to '' in text. If it is a class, give it an "
            "ordinary name or number.",
            unlabelled=tuple(markers),
        )
        parts.ask(question, f"The label {listed(markers)} may mean none, but is a class.")
    elif unlabelled:
        parts.doubts.append(f"The label {listed(markers)} is a class: dataset.unlabelled lacks it.")


def _from_text(parts: Parts) -> np.ndarray:
    """The same labels with "" for none, and each class spelled one way."""
    labels, options = np.char.strip(parts.labels), parts.options
    distinct, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    missing = {whole(str(marker)) for marker in options.unlabelled or ()}
    names = ["" if whole(name) in missing else name for name in distinct.tolist()]
    order = [index for index in np.argsort(first) if names[index]]
    sentinels = _sentinels(np.array([number(names[index]) for index in order]))
    doubtful = [
        i for i, odd in zip(order, sentinels, strict=True) if odd or may_mean_none(names[i])
    ]
    if doubtful:
        markers, others = [names[index] for index in doubtful], len(order) - len(doubtful)
        _ask_if_none(parts, parts.where(first[doubtful[0]]), markers, others)
    present = set(names)
    if twins := [name for name in names if name != whole(name) and whole(name) in present]:
        parts.warnings.append(f"'{whole(twins[0])}' and '{twins[0]}' are read as one class.")
        names = list(map(whole, names))
    spellings: dict[object, str] = {}
    for index in order if options.spellings != "apart" else ():
        other = spellings.setdefault(_essence(name := names[index]), name)
        if other != name and not options.spellings:
            how = "by case" if other.lower() == name.lower() else "in spelling or order"
            raise Unsettled(
                f"{parts.where(first[index])}: the label '{short(name)}' differs from "
                f"'{short(other)}' only {how}. They could be one class.",
                otherwise="For two classes, set dataset.spellings=apart.",
                python="Spell it one way, or number the classes.",
                spellings="merge",
            )
        names[index] = other
    return np.array(names, str)[codes]


def _from_one_hot(labels: np.ndarray, source: str) -> np.ndarray:
    if not np.isin(labels, (0, 1)).all() or (labels.sum(1) > 1).any():
        cause = f"{source} has labels of shape {labels.shape} that are not one-hot."
        raise Unclear(f"{cause} A node can have only one class.", "labels")
    return np.where(labels.any(1), labels.argmax(1), UNLABELLED)


def _known_numbers(parts: Parts, labels: np.ndarray) -> np.ndarray:
    """Which nodes have a label."""
    source, options = parts.source, parts.options
    markers = [number(str(marker)) for marker in options.unlabelled or ()]
    known = np.isfinite(labels) & ~np.isin(labels, markers)
    values = np.unique(labels[known])
    if options.unlabelled is None and values.tolist() == [-1, 1]:
        raise Unsettled(
            f"{source} has fewer than two classes, as a negative label means none. Its labels "
            "-1 and 1 could be two classes, as 0 and 1 are.",
            python="If they are, pass y = (y > 0).long().",
            unlabelled=(),
        )
    if options.unlabelled != () and not (options.label_bins and (values < 0).sum() > 1):
        known, values = known & (labels >= 0), values[values >= 0]
    odd = _sentinels(values.astype(float))
    if parts.class_names is not None:
        odd = np.array([may_mean_none(str(parts.class_names[value])) for value in values], bool)
    if odd.any():
        _ask_if_none(parts, source, values[odd].astype(int).tolist(), int((~odd).sum()))
    return np.asarray(known)


def encode_labels(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """Each node's class number [N], and the classes [C]."""
    labels, source, options = parts.labels, parts.source, parts.options
    is_text = labels.dtype.kind in "US"
    if labels.ndim > (1 if is_text else 2):
        cause = f"{source} has labels of shape {labels.shape}. Give one per node."
        raise Unclear(cause, "labels")
    encoded = np.full(parts.size, UNLABELLED, np.int64)
    if not options.labelled:
        return encoded, np.zeros(0, np.int64)
    are_classes = parts.class_names is not None or labels.ndim == 2 or options.label_bins == 0
    if is_text:
        labels = _from_text(parts)
        known = labels != ""
        classes, codes = np.unique(labels[known], return_inverse=True)
        values = np.array([amount(name) for name in classes.tolist()])[codes]
    else:
        labels = _from_one_hot(labels, source) if labels.ndim == 2 else labels
        known = _known_numbers(parts, labels)
        classes, codes = np.unique(values := labels[known], return_inverse=True)
    numeric = len(values) > 0 and np.isfinite(values).all()
    if options.label_bins:
        if not numeric:
            raise InputError(f"{source} has labels that are not numbers. Unset dataset.label_bins.")
        classes, codes = _binned(values, options.label_bins)
    elif numeric and not are_classes and (kind := _measurement(values)):
        what = f"{len(classes)} values from {values.min():.10g} to {values.max():.10g}"
        question = Unsettled(
            f"{source}: the labels look like {kind}, not classes: {what}. They could be cut into "
            f"{_BINS} classes of about equal size.",
            otherwise="If each value is a class, set dataset.label_bins=0.",
            python="Cut y with torch.bucketize. If each value is a class, number them from 0, and "
            "list their names in data.class_names.",
            label_bins=_BINS,
        )
        parts.ask(question, f"The labels look like {kind}, not classes.")
    if len(classes) < 2:
        raise Unclear(f"{source} has fewer than two classes. Label nodes of two.", "labels")
    encoded[known] = codes
    return encoded, classes
