"""An experiment's grids, narrowed by the command line."""

import itertools
from collections.abc import Mapping, Sequence

#: Each key with the values that it runs through, all spelled as in an override.
Axes = Mapping[str, Sequence[str]]


def narrowed(grids: Sequence[Axes], asked: Axes) -> list[Axes]:
    """A value that the experiment has selects the cells that have it; any other goes everywhere."""
    result: list[Axes] = []
    for grid in grids:
        axes = dict(grid)
        for key, values in asked.items():
            known = {value for other in grids for value in other.get(key, ())}
            axes[key] = [v for v in values if v not in known or v in grid.get(key, known)]
        result.append(axes)
    return result


def points(grids: Sequence[Axes]) -> list[dict[str, str]]:
    return [
        dict(zip(grid, values, strict=True))
        for grid in grids
        for values in itertools.product(*grid.values())
    ]


def extended(grids: Sequence[Axes], key: str, values: Sequence[str], usual: str) -> list[Axes]:
    """With more `values` wherever `key` has several already, or else everywhere.

    `usual` is the value that a grid without that key runs with.
    """
    compared = [len(grid.get(key, ())) > 1 for grid in grids]
    return [
        {**grid, key: list(dict.fromkeys([*grid.get(key, [usual]), *values]))}
        if several or not any(compared)
        else grid
        for grid, several in zip(grids, compared, strict=True)
    ]
