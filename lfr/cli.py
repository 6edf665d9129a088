"""The `lfr` command."""

import os
import sys

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from lfr.command.keys import prepared
from lfr.command.sweep import plain_errors
from lfr.core.errors import InputError
from lfr.experiment.schema import CHOICES, CONF, built_in_keys

_INFORMATION_FLAGS = ("-c", "--cfg", "-i", "--info", "-sc", "--shell-completion", "-r", "--run")


def register_schema() -> None:
    """Declare every built-in key in each group, so `defense=none,lfr defense.d=10` composes."""
    keys = {group: dict.fromkeys(sorted(built_in_keys(group))) for group in CHOICES}
    ConfigStore.instance().store("group_keys", keys, package="_global_")


def _without_our_sweeper(config: DictConfig) -> None:
    with plain_errors():
        raise InputError("lfr plans its own cells. Leave hydra/sweeper and hydra.mode as they are.")


def main() -> None:
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # it overrules torch, and the workers inherit it
    register_schema()
    sys.argv[1:] = prepared(sys.argv[1:])
    # A single cell is a sweep of one, so that it too is resumed, launched and reported.
    flags = {argument.partition("=")[0] for argument in sys.argv[1:]}
    if flags.isdisjoint({*_INFORMATION_FLAGS, "-m", "--multirun"}):
        sys.argv.insert(1, "--multirun")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and does not print and exit
    with plain_errors():
        hydra.main(str(CONF), "config", version_base="1.3")(_without_our_sweeper)()
