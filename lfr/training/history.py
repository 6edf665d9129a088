"""A training's losses and validation score, by epoch."""

from dataclasses import dataclass, field

import pandas as pd
from torch import Tensor

COLUMNS = ("train_loss", "val_loss", "val_accuracy")


@dataclass
class History:
    """It keeps each value on its device until `frame`, so that no epoch waits for a GPU."""

    epochs: list[dict[str, Tensor | float]] = field(default_factory=list)

    def stepped(self, train_loss: Tensor) -> None:
        """Begin the row of a step of the optimiser."""
        self.epochs.append({"train_loss": train_loss.detach()})

    def note(self, **values: Tensor | float) -> None:
        """Add to the latest step's row. A name keeps the first value that it gets there."""
        if self.epochs:
            self.epochs[-1] = values | self.epochs[-1]

    def frame(self) -> pd.DataFrame:
        """A row for each step. A value that was not measured in it is NaN."""
        table = pd.DataFrame([{name: float(row[name]) for name in row} for row in self.epochs])
        table = table.reindex(columns=[*dict.fromkeys([*COLUMNS, *table])])
        table.insert(0, "epoch", range(1, len(table) + 1))
        return table
