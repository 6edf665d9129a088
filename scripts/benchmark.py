"""Time lfr and its peers in one run, check that they agree, and write the ratios as CSV.

Run it on an idle machine. docs/speed.md describes the cases.
"""

import argparse
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lfr.core.errors import InputError
from lfr.runtime.files import write_csv
from lfr.runtime.resources import select_device
from scripts.benchmark_cases import AGAINST_PEERS, ALONE, Bench, Disagreement
from scripts.defense_cases import OF_DEFENSES
from scripts.scale_cases import AT_SCALE

CASES = AGAINST_PEERS | ALONE | AT_SCALE | OF_DEFENSES
COLUMNS = ["case", "peer", "peer_seconds", "seconds", "ratio", "peak_mb"]


def measure(name: str, bench: Bench) -> dict[str, Any]:
    """In a process of its own. A case yields lfr's time and then, if it has a peer, the peer's."""
    process, stop = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not stop.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    case = CASES[name](bench)
    seconds = next(case)
    stop.set()
    peak = max(*sizes, process.memory_info().rss) - sizes[0]
    if bench.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated(bench.device)
    row = {"case": name, "seconds": seconds, "peak_mb": round(peak / 2**20)}
    for peer, peer_seconds in case:
        row |= {"peer": peer, "peer_seconds": peer_seconds, "ratio": peer_seconds / seconds}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller work; a few minutes")
    parser.add_argument("--out", type=Path, default=Path("outputs/benchmark.csv"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=AGAINST_PEERS)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the dataset cache")
    parser.add_argument("--mirror", type=Path, default=os.getenv("LFR_DATA_MIRROR") or None)
    options = parser.parse_args()
    rows = []
    try:
        bench = Bench(options.quick, select_device(options.device), options.data, options.mirror)
        for name in options.cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(pool.submit(measure, name, bench).result())
            write_csv(options.out, pd.DataFrame(rows, columns=COLUMNS).round(6))
            print(pd.DataFrame(rows[-1:], columns=COLUMNS).to_string(index=False), flush=True)
    except (InputError, Disagreement) as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
