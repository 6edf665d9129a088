"""The keys of a command that belong to no group, checked and typed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lfr.core.errors import InputError
from lfr.core.layout import Layout
from lfr.core.settings import Auto, Count, NonNegative, Positive, Seed, Settings
from lfr.robustness.validation import TRIALS
from lfr.runtime.resources import DEVICE_PATTERN


def _absolute(value: Any) -> Any:
    return None if value in (None, "") else Path(str(value)).expanduser().absolute()


Folder = Annotated[Path, BeforeValidator(_absolute)]
OptionalFolder = Annotated[Path | None, BeforeValidator(_absolute)]


class Paths(Settings):
    out: Folder
    data: Folder
    mirror: OptionalFolder = None
    reference: OptionalFolder = None


class Packing(Settings):
    max_jobs: Count
    cells_per_job: Count
    seconds_per_job: NonNegative = 0
    cpu_partition: str | None = None


class Experiment(Settings):
    name: str
    grids: list[dict[str, Any]]
    tuning_targets: Literal["all", "first"] = "all"  # the default of `tuning.targets`


class TuningOptions(Settings):
    all: bool = False
    trials: Count = TRIALS
    attacked: bool = False
    targets: Literal["all", "first"] = "all"


class Additions(Settings):
    dataset: str | None = None
    backbone: str | None = None
    attack: str | None = None
    defense: str | None = None


class Options(Settings):
    """The keys outside the groups."""

    seed: Seed
    split_seed: Seed
    measure: Literal["accuracy", "statistics", "spectrum_time", "spectrum_shift", "epoch_time"]
    task: Literal["run", "status", "report", "clear", "check", "first_run"]
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)]
    threads: Count | Auto
    stack: Count | Auto
    export: bool | Auto
    tensorboard: bool = False
    rerun: Literal["failed", "skipped", "cells", "all"]
    clear: list[Literal["attacks", "spectra", "progress"]]
    checkpoint_seconds: NonNegative
    preset: Literal["exact", "fast"] = "exact"
    max_hours: Positive | None = None
    paths: Paths
    packing: Packing
    experiment: Experiment | None = None
    also: Additions = Additions()
    table: Layout = Layout()
    tuning: TuningOptions = TuningOptions()

    @model_validator(mode="after")
    def _can_write_tensorboard(self) -> Self:
        if self.tensorboard and self.export is False:
            raise InputError("tensorboard=true shows what cells export. Leave export=false out.")
        if self.tensorboard and find_spec("tensorboard") is None:
            raise InputError("tensorboard=true needs its package. Run: pip install tensorboard")
        return self

    @property
    def exports_inside(self) -> bool:
        """Whether a cell also keeps its history, its model and its embeddings."""
        return self.export is True or self.tensorboard
