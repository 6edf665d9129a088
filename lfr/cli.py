"""The `lfr` command. Torch is imported only once Hydra has accepted the overrides."""

import atexit
import gc
import os
import sys
from collections.abc import Collection

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from lfr.command.exits import plain_errors
from lfr.command.overrides import group_keys, prepared, refuse_other_sweepers
from lfr.core.configs import CONF
from lfr.core.errors import InputError

_INFORMATION_FLAGS = ("-c", "--cfg", "-i", "--info", "-sc", "--shell-completion", "-r", "--run")


def register_schema(only: Collection[str] | None = None) -> None:
    """Declare every built-in key in each group, so `defense=none,lfr defense.d=10` composes.

    A config that is printed declares `only` the command's keys, as the others would be nulls.
    """
    unset = {
        group: {key: None for key in keys if only is None or f"{group}.{key}" in only}
        for group, keys in group_keys().items()
    }
    ConfigStore.instance().store("group_keys", unset, package="_global_")


def _without_our_sweeper(config: DictConfig) -> None:
    with plain_errors():
        raise InputError("lfr plans its own cells. Leave hydra/sweeper and hydra.mode as they are.")


def main() -> None:
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # it overrules torch, and the workers inherit it
    # Imports make millions of lasting objects, and searching them for garbage takes a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and does not print and exit
    with plain_errors():
        sys.argv[1:] = prepared(sys.argv[1:])
        names = {argument.partition("=")[0] for argument in sys.argv[1:]}
        register_schema(None if names.isdisjoint({"-c", "--cfg"}) else names)
        # A single cell is a sweep of one, so that it too is resumed, launched and reported.
        if names.isdisjoint({*_INFORMATION_FLAGS, "-m", "--multirun"}):
            sys.argv.insert(1, "--multirun")
        refuse_other_sweepers(sys.argv[1:])
        hydra.main(str(CONF), "config", version_base="1.3")(_without_our_sweeper)()
