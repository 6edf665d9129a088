"""From overrides to cells. Every cell is checked before the first one runs."""

import copy
import functools
import math
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lfr.command.benchmarks import fetch_poisoned_graphs, on_their_benchmarks
from lfr.command.composing import Composer
from lfr.command.keys import (
    share_plug_in_keys,
    tune_everything,
    warn_of_unread_keys,
    without_overruled_shares,
)
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell, forget_data
from lfr.experiment.grid import Axes, extended, narrowed, points
from lfr.experiment.preset import fast
from lfr.experiment.schema import Experiment, Options, TuningOptions
from lfr.registry import GROUPS, validated
from lfr.runtime.progress import bar

SEEDS = ("seed", "split_seed")
#: The paper's whole grid has about 2,500 cells.
MOST_CELLS = 100_000


def plugin_folders(config: DictConfig) -> list[str]:
    """Where a `_target_` may live besides the installed packages: in or beside a --config-dir."""
    sources = config.hydra.runtime.config_sources
    folders = [Path(source.path) for source in sources if source.provider == "command-line"]
    return [str(path) for folder in folders for path in (folder, folder.parent)]


def make_importable(folders: Sequence[str]) -> None:
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def plain(config: DictConfig) -> dict[str, Any]:
    try:
        return cast("dict[str, Any]", OmegaConf.to_container(config, resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}. Correct it.") from error


class Planner:
    """`on_gpu` says whether cells with these options will run on a GPU."""

    def __init__(
        self,
        loader: ConfigLoader,
        master: DictConfig,
        on_gpu: Callable[[Options], bool] = lambda options: False,
    ) -> None:
        self._on_gpu = on_gpu
        self._master, self._composer = master, Composer(loader, master)
        self._parser = OverridesParser.create(config_loader=loader)
        self._parse = functools.cache(self._parser.parse_override)
        self._is_group = functools.cache(self._composer.is_group)
        self._choose = functools.cache(self._compose)
        self._resolved = functools.cache(self._resolve)

    def _axes(self, arguments: Sequence[str]) -> dict[str, list[str]]:
        def values(override: Override) -> list[str]:
            if not override.is_sweep_override():
                return [override.get_value_element_as_str()]
            if not override.is_discrete_sweep():
                raise InputError(f"{override.input_line} is endless. List values, or use range().")
            return list(islice(override.sweep_string_iterator(), MOST_CELLS + 1))

        return {
            o.get_key_element(): values(o) for o in self._parser.parse_overrides(list(arguments))
        }

    def _compose(self, choices: tuple[str, ...]) -> dict[str, Any]:
        return self._composer.unresolved([self._parse(line) for line in choices])

    def _config(self, point: dict[str, str]) -> dict[str, Any]:
        """Resolving is slow too, so cells that differ in their seeds alone share it."""
        seeds = {key: int(point[key]) for key in SEEDS if point.get(key, "").isdecimal()}
        config, uses_seeds = self._resolved(
            *(f"{k}={v}" for k, v in point.items() if k not in seeds)
        )
        if uses_seeds:
            return copy.deepcopy(self._resolved(*(f"{k}={v}" for k, v in point.items()))[0])
        return copy.deepcopy(config) | seeds

    def _resolve(self, *lines: str) -> tuple[dict[str, Any], bool]:
        """Composing is slow, so it is done once per choice of groups; values go on top.

        Also says whether anything interpolates from a seed.
        """
        overrides = {line: self._parse(line) for line in lines}
        choices = [
            line
            for line, override in overrides.items()
            if self._is_group(override.key_or_group) and not isinstance(override.value(), dict)
        ]
        unresolved = self._choose(tuple(sorted(choices)))
        values = [override for line, override in overrides.items() if line not in choices]
        config = self._composer.with_values(unresolved, values)
        return plain(config), "seed}" in str([unresolved, lines])

    def _grids(self, experiment: str) -> list[Axes]:
        config = self._composer.with_values(self._choose((f"experiment={experiment}",)), [])
        grids = validated(Experiment, plain(config.experiment), "experiment").grids
        return [
            self._axes([f"experiment={experiment}", *(f"{k}={v}" for k, v in grid.items())])
            for grid in grids
        ]

    def _cell(self, config: dict[str, Any], point: dict[str, str]) -> Cell:
        cell = Cell.of(config)
        if cell.options.preset == "exact":
            return cell
        return fast(cell, on_gpu=self._on_gpu(cell.options), given=point)

    def cells(self, arguments: Sequence[str]) -> list[Cell]:
        """The cells that the command names, possibly with repeats."""
        forget_data()
        asked = self._axes(arguments)
        experiments = [self._grids(name) for name in asked.pop("experiment", [])] or [[{}]]
        for group in GROUPS:
            if added := asked.pop(f"also.{group}", None):
                usual = self._master.hydra.runtime.choices[group]
                experiments = [extended(grids, group, added, usual) for grids in experiments]
        grids = [grid for grids in experiments for grid in narrowed(grids, asked)]
        if sum(math.prod(map(len, grid.values())) for grid in grids) > MOST_CELLS:
            raise InputError(
                f"This command has more than {MOST_CELLS:,} cells, which is the limit. Give fewer "
                "values, or split it into several commands."
            )
        wanted = points(grids)
        if not wanted:
            raise InputError("No cell of this experiment has all those values. Drop an override.")
        configs = [self._config(point) for point in bar(wanted, "planning")]
        share_plug_in_keys(configs)
        for config, point in zip(configs, wanted, strict=True):
            if validated(TuningOptions, config["tuning"], "tuning").all and (
                config["measure"] == "accuracy"
            ):
                tune_everything(config, point)
        cells = on_their_benchmarks(list(map(self._cell, configs, wanted)))
        if cells[0].options.task in ("run", "status"):
            cells = without_overruled_shares(cells)
            warn_of_unread_keys(asked, cells)
        return cells


def distinct(cells: Sequence[Cell]) -> list[Cell]:
    """Without repeats, and with each cell's data read and found to suit its attack."""
    unique: dict[tuple[Path, str], Cell] = {}
    checked = set()
    fetch_poisoned_graphs(cells)
    for cell in cells:
        unique.setdefault((cell.options.paths.out, cell.key), cell)
        if not cell.refusal and (pair := (cell.graph.digest, repr(cell.attack))) not in checked:
            cell.attack.check(cell.graph)
            checked.add(pair)
    return list(unique.values())
