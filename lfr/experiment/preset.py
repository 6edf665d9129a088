"""`preset=fast`: the approximations that save the most time on a device, at a small loss."""

from collections.abc import Collection
from typing import Any

from lfr.core.settings import built_in_defaults
from lfr.experiment.cell import Cell

ANYWHERE = {"attack.grouped": True}
#: On a CPU the products take three times as long as the decomposition.
ON_GPU = ANYWHERE | {"defense.shrinkage": "products"}


def _changed(cell: Cell, settings: dict[str, Any], *, to_default: bool) -> Cell:
    """Change only settings that the cell reads, and that no plug-in has declared for itself."""
    config = dict(cell.config)
    for key, value in settings.items():
        group, _, name = key.partition(".")
        defaults = built_in_defaults(getattr(cell, group).__class__)
        if group in cell.names and name in defaults:
            config[group] = config[group] | {name: defaults[name] if to_default else value}
    changed = cell if config == cell.config else Cell.of(config)
    before, after = ((one.attack.effective(), one.defense.effective()) for one in (cell, changed))
    return cell if before == after else changed


def fast(cell: Cell, *, on_gpu: bool, given: Collection[str] = ()) -> Cell:
    """The cell under the preset, or itself if that changes nothing. The `given` keys stay."""
    settings = ON_GPU if on_gpu else ANYWHERE
    kept = {key.lstrip("+~") for key in given}
    return _changed(cell, {k: v for k, v in settings.items() if k not in kept}, to_default=False)


def exact(cell: Cell) -> Cell:
    """The cell without the preset's approximations."""
    return _changed(cell, ON_GPU, to_default=True)
