"""Hydra takes sweepers only from this namespace. Every Hydra app imports it, so it stays empty."""

from collections.abc import Sequence
from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig


class ResumingSweeper(Sweeper):
    def __init__(self, params: dict[str, str] | None = None) -> None:
        self._params = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._context, self._config = hydra_context, config

    def sweep(self, arguments: Sequence[str]) -> None:
        from lfr.command.overrides import check_swept_choices  # noqa: PLC0415

        arguments = [*self._params, *arguments]
        check_swept_choices(self._context.config_loader, arguments)
        from lfr.command.sweep import sweep  # noqa: PLC0415  It imports torch.

        sweep(self._context, self._config, arguments)
