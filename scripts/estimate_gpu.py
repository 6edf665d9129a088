"""The hours of Tables 1 to 3 on one H100, from the plan's counts and the card's published rates.

No GPU runs here. `python -m scripts.estimate_gpu` reads the five datasets, and trains nothing.
"""

import sys
import tempfile
from unittest import mock

from lfr import cli
from lfr.command import sweep
from lfr.core.work import EIGH, EIGH_STEPS, eigh_work
from lfr.experiment.speed import ROW, Machine
from lfr.numerics.shrinkage import product_work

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


def main() -> None:
    with tempfile.TemporaryDirectory() as out, mock.patch.object(sweep, "machine_of") as machine_of:
        machine_of.return_value = h100()
        given = [f"paths.out={out}", "task=status", "max_hours=null", *sys.argv[1:]]
        for table in ("table1", "table2", "table3"):
            print(f"\n{table}")
            with mock.patch.object(sys, "argv", ["run.py", f"experiment={table}", *given]):
                cli.main()


if __name__ == "__main__":
    main()
