"""For `task=first_run`: short cells of Tables 1 and 3, timed beside their estimates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import HydraContext
from omegaconf import DictConfig

from lfr.command.planning import Planner, distinct
from lfr.command.worker import config_for_a_job, granted_threads
from lfr.experiment.cell import Cell
from lfr.experiment.plan import Plan
from lfr.experiment.runner import Runner
from lfr.experiment.speed import Machine

#: A cell for each column, and Pro-GNN both ways. Its trainings are all alike, so a few will do.
GRIDS = (
    ["attack=nettack_one,mettack", "defense=none,jaccard,svd,gnnguard,lfr"],
    [
        "attack=nettack_one,mettack",
        "defense=prognn",
        "defense.shrinkage=eigh,products",
        "defense.epochs=50",
        "attack.targets=2",
    ],
)
#: A cell starts only if its estimate ends within so many seconds of the first one's start.
SECONDS = 420


def timed_configs(context: HydraContext, config: DictConfig, folder: Path) -> list[dict[str, Any]]:
    """The cells, with a store of their own. Their data is read here, as a node may be offline."""
    planner = Planner(context.config_loader, config)
    out = QuotedString(str(folder / "timed"), Quote.single).with_quotes()
    fixed = [f"paths.out={out}", "paths.reference=null", "max_hours=null", "preset=exact"]
    asked = [line for line in config.hydra.overrides.task if not line.startswith("experiment=")]
    cells = [cell for grid in GRIDS for cell in planner.cells([*asked, *fixed, *grid])]
    return [config_for_a_job(cell) for cell in distinct(cells)]


def _timed(cells: Sequence[Cell], machine: Machine) -> Iterator[dict[str, Any]]:
    runner = Runner(0.0, granted_threads())
    spent = 0.0
    for step in Plan(cells, machine).steps(apart=False):
        cell = step.cell
        defense = f"{cell.names['defense']} {cell.settings.get('defense.shrinkage', '')}"
        line = {"attack": cell.names["attack"], "defense": defense, "estimate": step.seconds}
        if spent + step.seconds > SECONDS:
            yield line | {"status": "left out", "reason": "too long for a first run"}
            continue
        (result,) = runner.run({cell: step.work})
        spent += result.seconds
        yield line | result.model_dump(include={"seconds", "accuracy", "status", "reason"})


def timings(cells: Sequence[Cell], machine: Machine) -> pd.DataFrame:
    """Run the cells, the shortest first. Shared work counts for the first that needs it."""
    columns = ["attack", "defense", "estimate", "seconds", "accuracy", "status", "reason"]
    return pd.DataFrame(_timed(cells, machine), columns=columns)
