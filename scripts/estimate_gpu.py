"""The hours of Tables 1 to 11 on one CPU core and on one H100, as `task=status` would give them.

The H100's speed comes from the card's published rates, so this needs no GPU.
`python -m scripts.estimate_gpu` reads the seven datasets, and trains nothing.
"""

import sys
import tempfile
from collections.abc import Sequence
from unittest import mock

import pandas as pd

from lfr import cli
from lfr.command import sweep
from lfr.core.work import EIGH, EIGH_STEPS, eigh_work
from lfr.experiment.cell import Cell
from lfr.experiment.plan import Plan
from lfr.experiment.preset import fast
from lfr.experiment.speed import ROW, Machine
from lfr.numerics.shrinkage import product_work

#: The core that each method's `estimate_time` is written for, with a laptop's memory.
LAPTOP = Machine("", (1.0,) * 6, 16 * 2**30)
#: NVIDIA's rates for the H100 SXM, each times the share that we assume a large kernel to reach.
HALF_FLOPS, SINGLE_FLOPS, BYTES_PER_SECOND = 0.6 * 989e12, 0.7 * 67e12, 0.8 * 3.35e12
#: Assumed, for one row's turn in a decomposition.
STEP_SECONDS = 20e-6


def h100() -> Machine:
    """Its host is as fast as the reference machine."""
    # The probe's row: a product with a 128 x 128 matrix, and ten passes over 128 floats.
    row = 2 * 128**2 / SINGLE_FLOPS + 10 * 4 * 128 / BYTES_PER_SECOND
    n = 18_000
    # Each step of the reduction reads the triangle that is left. The rest is 4n³ operations.
    decomposition = 4 * n**3 / 6 / BYTES_PER_SECOND + 4 * n**3 / SINGLE_FLOPS
    # The bands cover 55 % of the result, which is then read and written twice to be mirrored.
    product = 0.55 * 2 * n**3 / HALF_FLOPS + 8 * n**2 / BYTES_PER_SECOND
    slowness = (
        1.0,
        row / ROW,
        decomposition / (eigh_work(n) @ EIGH),
        n * STEP_SECONDS / (eigh_work(n) @ EIGH_STEPS),
        product / product_work(n).sum(),
        1.0,
    )
    return Machine("", slowness, 80 * 2**30, "cuda", "one H100")


def cells_of(experiments: str, out: str) -> Sequence[Cell]:
    given = [f"experiment={experiments}", f"paths.out={out}", "task=status", "max_hours=null"]
    with (
        mock.patch.object(sys, "argv", ["run.py", *given, *sys.argv[1:]]),
        mock.patch.object(sweep, "_status") as status,
    ):
        cli.main()
    return list(status.call_args.args[1])


def hours(cells: Sequence[Cell], machine: Machine) -> dict[str, float]:
    on_gpu = machine.device == "cuda"
    selections = {
        "exact": cells,
        "preset=fast": [fast(cell, on_gpu=on_gpu) for cell in cells],
        "without Pro-GNN": [cell for cell in cells if cell.names.get("defense") != "prognn"],
    }
    return {
        f"{machine.device}, {name}": Plan(selected, machine).total(selected) / 3600
        for name, selected in selections.items()
    }


def main() -> None:
    lines = {f"Table {number}": f"table{number}" for number in (1, 2, 3)}
    lines["Tables 4-11"] = ",".join(f"table{number}" for number in range(4, 12))
    estimates = {}
    with tempfile.TemporaryDirectory() as out:
        for title, experiments in lines.items():
            cells = cells_of(experiments, out)
            estimates[title] = hours(cells, LAPTOP) | hours(cells, h100())
    print(pd.DataFrame(estimates).T.round(1).to_string())


if __name__ == "__main__":
    main()
