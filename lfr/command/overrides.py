"""Overrides as people type them: mistyped, unquoted, or in any order.

Nothing here imports torch, so that a mistake is answered at once.
"""

import difflib
import functools
import os
import re
from collections.abc import Sequence

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException

from lfr.core.configs import CONF, hydra_value, unknown_key
from lfr.core.errors import InputError

_OVERRIDE = re.compile(r"~|\+*[\w./@]+=")
#: A search space is replaced whole. Hydra would merge it, and cannot merge a list with a range.
WHOLE_SPACE = re.compile(r"\w+\.search_space(\.\w+)?")
#: The keys whose values are a user's own names: of files, columns, arrays and labels.
_NAMES = re.compile(
    r"\+*(paths\.\w+|\w+\.(path|split|name|unlabelled|\w*array|\w+_file|\w+_columns?))"
)


@functools.cache
def group_keys() -> dict[str, list[str]]:
    """For each group of settings, every key that one of its built-in YAML files has."""
    found = {}
    for group in ("dataset", "backbone", "attack", "defense", "protocol", "problem"):
        files = (CONF / group).glob("*.yaml")
        keys = {key for path in files for key in yaml.safe_load(path.read_bytes())}
        found[group] = sorted(keys - {"defaults"})
    return found


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def _quoted(override: str) -> str:
    """Hydra's grammar has no place for é, brackets or = in a value, unless it is quoted."""
    key, _, value = override.partition("=")
    if not _NAMES.fullmatch(key) or re.search(r"^['\"]|\$\{", value):
        return override
    if re.search(r"[,(\[{]", value) and os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111
        return f"{key}={hydra_value(value)}"
    if _parses(override):
        return override
    if items := re.fullmatch(r"\[(.*)\]", value):
        names = [item.strip(" '") for item in items[1].split(",")]
        return f"{key}={hydra_value(names)}"
    return f"{key}={','.join(map(hydra_value, value.split(',')))}"


def prepared(arguments: Sequence[str]) -> list[str]:
    """Flags first, as Hydra needs them, and `++` before the keys that only a plug-in may have.

    Hydra would refuse those before it knew the plug-in; planning checks them instead.
    """
    declared = group_keys()

    def forced(override: str) -> str:
        group, _, key = override.partition("=")[0].partition(".")
        foreign = group in declared and key and key not in declared[group]
        return f"++{override}" if foreign else override

    flags = [argument for argument in arguments if not _OVERRIDE.match(argument)]
    overrides = [forced(_quoted(text)) for text in arguments if _OVERRIDE.match(text)]
    keys = (override.partition("=")[0].lstrip("+") for override in overrides)
    return [*flags, *(f"++{key}=null" for key in keys if WHOLE_SPACE.fullmatch(key)), *overrides]


def _unknown_choice(group: str, choice: str, options: Sequence[str]) -> InputError:
    close = difflib.get_close_matches(choice, options, 1)
    guess = f"Did you mean {group}={close[0]}? " if close else ""
    return InputError(f"{group}={choice} is unknown. {guess}There are: {', '.join(options)}.")


def check_swept_choices(loader: ConfigLoader, arguments: Sequence[str]) -> None:
    """Hydra looks for the file of a swept choice only when it composes that choice."""
    for override in OverridesParser.create(loader).parse_overrides(list(arguments)):
        options = loader.get_group_options(override.key_or_group)
        if options and override.is_discrete_sweep():
            for choice in override.sweep_string_iterator():
                if choice.strip("'\"").removesuffix(".yaml") not in options and "/" not in choice:
                    raise _unknown_choice(override.key_or_group, choice, options)


def refuse_other_sweepers(arguments: Sequence[str]) -> None:
    """They would maximise what a job returns, which is a figure on the test nodes."""
    for argument in arguments:
        key, _, value = argument.lstrip("+").partition("=")
        if key.startswith("hydra/sweeper") and value != "resuming":
            raise InputError(
                f"lfr does not take {argument}: it tunes by itself, on the validation nodes, with "
                "Optuna's sampler. Use backbone.lr=auto for one setting, or tuning.all=true for "
                "all, with tuning.trials=20. See docs/tuning.md."
            )


def explained(error: HydraException) -> InputError:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return _unknown_choice(group, choice, error.options)
    if found := re.match(r"Could not override '([\w.]+)'", str(error).strip()):
        *holder, _ = found[1].split(".")
        config = yaml.safe_load((CONF / "config.yaml").read_bytes())
        outermost = [*(config.keys() - {"defaults", "hydra"}), *group_keys(), "experiment"]
        close = difflib.get_close_matches(holder[0], outermost, 1) if holder else []
        if close and close != holder[:1]:
            return InputError(unknown_key(holder[0], close))
        if holder[:1] != ["hydra"]:
            nested = config.get(".".join(holder))
            known = nested if isinstance(nested, dict) else outermost
            return InputError(unknown_key(found[1], known))
    return InputError(" ".join(str(error).split()))
