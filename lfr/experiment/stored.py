"""An output folder's results, sorted into those that still hold and those that are stale."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfr.attacks.base import Adversary
from lfr.core.caveats import Caveat
from lfr.core.metrics import MARGINS_VERSION, WITH_MARGINS
from lfr.experiment.cell import PIPELINE_VERSION
from lfr.experiment.inputs import Input, Inputs, inputs_of, reader_of
from lfr.robustness.warnings import rising
from lfr.store import Result, Store
from lfr.store.methods import built_in_methods, default_settings


@dataclass(frozen=True)
class Stored:
    """Each list is in the order of the keys."""

    current: list[Result]
    stale_input: list[Result]  # a file or a plug-in has changed since, or they have run again
    stale_method: list[Result]  # lfr has corrected their method since
    display: dict[str, dict[str, Any]]  # by "group name", its title, colour and citation
    touched: list[str]  # files that have been written since a command last read them


class _Contents:
    """What each input holds now. Where no command has noted that, the newest result decides."""

    def __init__(self, noted: Inputs, oldest_first: Iterable[Input]) -> None:
        self._now = {(one.what, one.settings): one.content for one in oldest_first}
        for what, contents in noted.slots.items():
            self._now |= {(what, settings): content for settings, content in contents.items()}
        self._names = {(what, content): name for (what, name), content in self._now.items()}

    def followed(self, result: Result, inputs: Iterable[Input]) -> Result | None:
        """The result, with the paths that its content has now. None if that content is gone."""
        for what, settings, content in inputs:
            if self._now[what, settings] == content:
                continue
            if (what, content) not in self._names:
                return None
            result = result.but(settings=result.settings | json.loads(self._names[what, content]))
        return result


def _has_stale_method(result: Result) -> bool:
    if result.status != "ok":
        return False
    methods = built_in_methods(result)
    today = {group: method.version for group, method in methods.items() if group != "dataset"}
    today["pipeline"] = PIPELINE_VERSION
    if result.superseded or any(today[part] > result.revisions[part] for part in today):
        return True
    problem = methods.get("problem")
    has_margins = result.metric in WITH_MARGINS and getattr(problem, "kind", "node") != "link"
    if has_margins and (result.spec or {}).get("margins_revision", 1) < MARGINS_VERSION:
        return True
    attack, defense = methods.get("attack"), methods.get("defense")  # None for a plug-in
    if not isinstance(attack, Adversary):
        return False
    return bool(attack.revision_against(defense) > (result.spec or {}).get("attack_revision", 1))


def _with_defaults(result: Result, inputs: Inputs) -> Result:
    """So that it is averaged with results from after a setting was added."""
    defaults = default_settings(result)
    for group in result.classes:
        defaults |= inputs.inherited.get(result.choice(group), {})
    return result.but(settings=defaults | result.settings)


def with_data_warnings(result: Result, warnings: Iterable[Caveat]) -> Result:
    """A result may be from before its data got these warnings, or lost others."""
    if result.status != "ok":
        return result
    others = (warning for warning in result.warnings if warning.code != "data")
    return result.but(warnings=(*warnings, *others))


def _with_input_warnings(result: Result, inputs: Inputs, touched: Sequence[str]) -> Result:
    """What has become known of its inputs since it was stored."""
    texts = inputs.doubts.get(f"{result.names['dataset']} {result.data}")
    if texts is not None:
        result = with_data_warnings(result, [Caveat.of("data", text=t.rstrip(".")) for t in texts])
    behind = inputs.behind | {name: inputs.readers.get(name, []) for name in touched}
    if not behind or result.status != "ok":
        return result
    readers = {reader_of(result, group) for group in result.classes}
    files = [Path(name).name for name in behind if not readers.isdisjoint(behind[name])]
    written = [Caveat.of("file_written", file=file) for file in files]
    return result.but(warnings=(*result.warnings, *written))


def _repeat(result: Result, *ignored: str) -> str:
    """Its variant on its seeds, whatever its revisions, and these settings, are."""
    shared = {
        key: value
        for key, value in result.variant.items()
        if key not in ignored and not key.endswith(".version")
    }
    return repr([shared, result.split, result.split_seed, result.seed])


def with_budget_warnings(results: Sequence[Result]) -> list[Result]:
    """A suite's worst case is doubtful if it lies above that of a smaller budget."""
    curves = defaultdict(list)
    for place, result in enumerate(results):
        if result.members and result.threat and result.accuracy is not None:
            point = (place, result.threat.level or 0, result.accuracy)
            curves[_repeat(result, result.threat.level_key)].append(point)
    warned = list(results)
    for points in curves.values():
        for place, level, accuracy in points:
            smaller = [other for _, other_level, other in points if other_level < level]
            warnings = dict.fromkeys([*results[place].warnings, *rising(accuracy, smaller)])
            warned[place] = results[place].but(warnings=tuple(warnings))
    return warned


def _replaced_keys(corrected: Sequence[Result], current: Sequence[Result]) -> set[str]:
    """The keys of the corrected results whose cells have run again."""
    ran_again = {_repeat(result) for result in current}
    # A superseded result may have named the wrong mode, so its command now runs in the other.
    in_any_mode = {_repeat(result, "attack.mode") for result in current}
    return {
        result.key
        for result in corrected
        if _repeat(result) in ran_again
        or (result.superseded and _repeat(result, "attack.mode") in in_any_mode)
    }


def read(out: Path) -> Stored:
    """All results under `out`, with every warning that is known of them today."""
    store = Store(out)
    inputs = Inputs.of(store)
    stored = [(result, list(inputs_of(result))) for result in store.results()]
    contents = _Contents(inputs, (one for _, own in stored for one in own))
    touched = [
        name
        for name, written in inputs.files.items()
        if Path(name).exists() and Path(name).stat().st_mtime_ns != written
    ]
    current, stale_input, corrected = [], [], []
    for result, own_inputs in sorted(stored, key=lambda pair: pair[0].key):
        followed = contents.followed(result, own_inputs)
        if followed is None and result.flips_from_file and result.status != "ok":
            continue  # its file was missing or damaged, so no result is lost
        if followed is None:
            stale_input.append(_with_defaults(result, inputs))
        elif _has_stale_method(followed):
            corrected.append(_with_defaults(followed, inputs))
        else:
            current.append(_with_defaults(_with_input_warnings(followed, inputs, touched), inputs))
    replaced = _replaced_keys(corrected, current) if corrected else set()
    stale_input += [result for result in corrected if result.key in replaced]
    stale_method = [result for result in corrected if result.key not in replaced]
    return Stored(with_budget_warnings(current), stale_input, stale_method, inputs.cards, touched)
