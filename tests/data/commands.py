"""Reading a graph as the command does, and doing what its refusals say."""

import re
import shlex

from hydra.core.override_parser.overrides_parser import OverridesParser

from lfr.core.errors import InputError
from lfr.data import Files


def advised(message):
    """The overrides that a refusal prints, as a shell hands them on."""
    found = re.search(r", add: (.*)$", str(message).strip())
    return shlex.split(found[1]) if found else []


def as_options(overrides):
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {i.key_or_group.partition(".")[2]: i.value() for i in parsed if "." in i.key_or_group}


def alternatives(message):
    """The overrides that a refusal prints for the other reading, each as options."""
    typed = re.findall(r""", set ("dataset\.[^"]+"|dataset\.\w+=\w+)\.""", str(message))
    return [as_options(shlex.split(text)) for text in typed]


def following_advice(path, **options):
    """The dataset after at most two refusals, and how many there were."""
    for refusals in range(3):
        dataset = Files(**({"path": path} | options))
        try:
            dataset.load()
        except InputError as error:
            if refusals == 2 or not (overrides := advised(error)):
                raise
            options |= as_options(overrides)
        else:
            break
    return dataset, refusals
