"""Overrides as people type them: mistyped, unquoted, or in any order.

Nothing here imports torch, so that a mistake is answered at once.
"""

import difflib
import functools
import itertools
import os
import re
import shlex
from collections.abc import Sequence

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException

from lfr.core.configs import CONF, built_in_files, hydra_value, unknown_key
from lfr.core.errors import InputError

_OVERRIDE = re.compile(r"~|\+*[\w./@]+=")
#: A search space is replaced whole. Hydra would merge it, and cannot merge a list with a range.
WHOLE_SPACE = re.compile(r"\w+\.search_space(\.\w+)?")
#: The keys whose values are a user's own names: of files, columns, arrays and labels.
_NAMES = re.compile(
    r"\+*(paths\.\w+|table\.caption|"
    r"\w+\.(path|split|name|unlabelled|\w*array|\w+_file|\w+_from|split_values|\w+_columns?))"
)


@functools.cache
def group_keys() -> dict[str, list[str]]:
    """For each group of settings, every key that one of its built-in YAML files has."""
    return {
        group: sorted({key for node in built_in_files(group) for key in node} - {"defaults"})
        for group in ("dataset", "backbone", "attack", "defense", "protocol", "problem")
    }


def _parsed(override: str) -> Override | None:
    """None if Hydra's grammar does not take it."""
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        return None


def _quoted(override: str) -> str:
    """Hydra's grammar has no place for é, brackets or = in a value, unless it is quoted."""
    key, _, value = override.partition("=")
    if not _NAMES.fullmatch(key) or re.search(r"^['\"]|\$\{", value):
        return override
    if re.search(r"[,(\[{]", value) and os.path.lexists(os.path.expanduser(value)):  # noqa: PTH111
        return f"{key}={hydra_value(value)}"
    if key.endswith("caption"):  # a sentence, whose commas make no sweep
        return f"{key}={hydra_value(value)}"
    if _parsed(override):
        return override
    if items := re.fullmatch(r"\[(.*)\]", value):
        names = [item.strip(" '") for item in items[1].split(",")]
        return f"{key}={hydra_value(names)}"
    return f"{key}={','.join(map(hydra_value, value.split(',')))}"


def _as_choice(override: str) -> str:
    """Hydra crashes on a choice that reads as a number, a list or null."""
    key, _, value = override.partition("=")
    if key not in (*group_keys(), "experiment") or override == "experiment=null":
        return override
    if items := re.fullmatch(r"\[(.*)\]", value):
        choices = re.sub(r"[\s'\"]", "", items[1])
        raise InputError(f"To run several, leave out the brackets: {key}={choices}")
    if key == "dataset" and re.search(r"[/.]", value) and os.path.lexists(value):
        path = shlex.quote(f"dataset.path={value}")
        raise InputError(f"{override} names a file. Use: dataset=files {path}")
    parsed = _parsed(override)
    if not parsed or parsed.is_sweep_override() or isinstance(parsed.value(), str | dict):
        return override
    return f"{key}='{value}'"


def _refuse_spaces(arguments: Sequence[str]) -> None:
    """The shell has cut `a=b, c` or `a = b` in two."""
    for first, second in itertools.pairwise(arguments):
        is_cut = first.endswith((",", "=")) or second.startswith((",", "="))
        if is_cut and not _OVERRIDE.match(second) and not second.startswith("-"):
            raise InputError(f"An override has no spaces. Remove the one in '{first} {second}'.")


def prepared(arguments: Sequence[str]) -> list[str]:
    """Flags first, as Hydra needs them, and `++` before the keys that only a plug-in may have.

    Hydra would refuse those before it knew the plug-in; planning checks them instead.
    """
    _refuse_spaces(arguments)
    declared = group_keys()

    def forced(override: str) -> str:
        group, _, key = override.partition("=")[0].partition(".")
        foreign = group in declared and key and key not in declared[group]
        return f"++{override}" if foreign else override

    flags = [argument for argument in arguments if not _OVERRIDE.match(argument)]
    overrides = [forced(_quoted(_as_choice(text))) for text in arguments if _OVERRIDE.match(text)]
    keys = (override.partition("=")[0].lstrip("+") for override in overrides)
    return [*flags, *(f"++{key}=null" for key in keys if WHOLE_SPACE.fullmatch(key)), *overrides]


def _meant_choices(group: str, choice: str, options: Sequence[str]) -> list[str]:
    """As overrides, the likeliest few."""
    word = "none" if choice.lower() in ("null", "false") else choice.lower()
    if word in options:
        return [f"{group}={word}"]
    if parts := [name for name in options if word in re.findall(r"[a-z]+|\d+", name)]:
        return [f"{group}={name}" for name in parts] if len(parts) <= 3 else []
    if others := [other for other in group_keys() if (CONF / other / f"{word}.yaml").is_file()]:
        return [f"{other}={word}" for other in others]
    return [f"{group}={name}" for name in difflib.get_close_matches(word, options, 1)]


def _unknown_choice(group: str, choice: str, options: Sequence[str]) -> InputError:
    meant = _meant_choices(group, choice, options)
    guess = f"Did you mean {' or '.join(meant)}? " if meant else ""
    known = f"There are: {', '.join(options)}. One of your own needs --config-dir FOLDER."
    return InputError(f"{group}={choice} is unknown. {guess}{known}")


def check_swept_choices(loader: ConfigLoader, arguments: Sequence[str]) -> None:
    """Hydra looks for the file of a swept choice only when it composes that choice."""
    for override in OverridesParser.create(loader).parse_overrides(list(arguments)):
        if not override.is_discrete_sweep():
            continue
        if options := loader.get_group_options(override.key_or_group):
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


def _unknown_setting(key: str) -> InputError:
    """With the likeliest key that was meant."""
    config = yaml.safe_load((CONF / "config.yaml").read_bytes())
    outermost = [*(config.keys() - {"defaults", "hydra"}), *group_keys(), "experiment"]
    holder = key.rpartition(".")[0]
    first = holder.partition(".")[0]
    if first not in outermost and difflib.get_close_matches(first, outermost, 1):
        return InputError(unknown_key(first, outermost))
    within = [f"{group}.{key}" for group, keys in group_keys().items() if key in keys]
    if within:
        return InputError(f"{key} is not a setting. Did you mean {' or '.join(within)}?")
    siblings = config.get(holder)
    return InputError(unknown_key(key, siblings if isinstance(siblings, dict) else outermost))


def explained(error: HydraException) -> InputError:
    """Hydra's error, in this command's words."""
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return _unknown_choice(group, choice, error.options)
    refused = re.match(r"Could not override '([\w.]+)'", str(error).strip())
    if refused and not refused[1].startswith("hydra."):
        return _unknown_setting(refused[1])
    return InputError(" ".join(str(error).split()))
