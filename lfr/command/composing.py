"""Hydra's composition of a job's config, in a tenth of the time: a sweep needs hundreds.

Hydra still decides which files make up a config, and in which order. But each file is read once,
and Hydra's own settings, which no cell reads, are left out.
"""

import functools
from collections.abc import Sequence
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.config_loader import ConfigLoader
from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from lfr.command.overrides import WHOLE_SPACE


class _WithoutHydra(CachingConfigRepository):
    def load_config(self, config_path: str) -> ConfigResult | None:
        loaded = super().load_config(config_path)
        if loaded and loaded.defaults_list:
            loaded.defaults_list = [
                default
                for default in loaded.defaults_list
                if not getattr(default, "group", "").lstrip("/").startswith("hydra/")
            ]
        return loaded


def _merged(base: Any, layer: Any) -> Any:
    if isinstance(base, dict) and isinstance(layer, dict):
        return base | {key: _merged(base.get(key), value) for key, value in layer.items()}
    return base if layer == "???" and base is not None else layer


class Composer:
    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self._loader, self._master = cast("ConfigLoaderImpl", loader), master
        self._name = master.hydra.job.config_name
        own = list(master.hydra.overrides.hydra)  # they may extend the search path
        _, sources = self._loader._parse_overrides_and_create_caching_repo(self._name, own)
        self._files = _WithoutHydra(sources)
        self._layer = functools.cache(self._read)

    def _read(self, path: str, package: str | None) -> Any:
        default = ResultDefault(path, package=package)
        return OmegaConf.to_container(self._loader._load_single_config(default, self._files).config)

    def is_group(self, key: str) -> bool:
        # The loader would answer too, but it copies every registered config for each question.
        return bool(self._files.get_group_options(key))

    def unresolved(self, choices: Sequence[Override]) -> dict[str, Any]:
        files = create_defaults_list(self._files, self._name, list(choices), False, False).defaults
        layers = (self._layer(file.config_path, file.package) for file in files)
        config = functools.reduce(_merged, layers)
        return {key: node for key, node in config.items() if key not in ("hydra", "defaults")}

    def with_values(self, unresolved: dict[str, Any], values: Sequence[Override]) -> DictConfig:
        config = OmegaConf.create(unresolved)
        OmegaConf.set_struct(config, True)
        OmegaConf.copy_cache(self._master, config)  # so that ${now:...} is one moment
        for key in filter(WHOLE_SPACE.fullmatch, (value.key_or_group for value in values)):
            OmegaConf.update(config, key, None, force_add=True)
        ConfigLoaderImpl._apply_overrides_to_config(list(values), config)
        return config
