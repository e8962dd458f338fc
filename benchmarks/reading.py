"""Time reading and splitting one large TSV file, and report the peak memory.

python benchmarks/reading.py [--facts 10000000] [--entities 1000000]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RELATIONS = 200
BLOCK = 200_000


def write_facts(path: Path, facts: int, entities: int) -> None:
    """Uniformly random facts in no order: the worst case for hashing labels and for sorting."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for start in range(0, facts, BLOCK):
            rows = rng.integers(
                [entities, RELATIONS, entities], size=(min(BLOCK, facts - start), 3)
            )
            file.writelines(f"entity_{h}\trelation_{r}\tentity_{t}\n" for h, r, t in rows.tolist())


def measure(path: Path) -> None:
    start = time.perf_counter()
    from kge_keras.graph import load_graph

    graph = load_graph(path)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    print(f"{graph}, from a file of {path.stat().st_size / 1e6:,.0f} MB")
    print(f"Read and split in {seconds:.1f} s, imports included; peak {peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=10_000_000)
    parser.add_argument("--entities", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "random.tsv")
        write_facts(path, options.facts, options.entities)
        # A process of its own, so that the peak is the reader's alone.
        reader = multiprocessing.get_context("spawn").Process(target=measure, args=(path,))
        reader.start()
        reader.join()
    sys.exit(reader.exitcode)


if __name__ == "__main__":
    main()
