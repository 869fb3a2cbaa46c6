"""Times training from a Parquet file beside training from the same rows in an array.

python -m bench.files                          the ratio at 1M rows
python -m bench.files --rows 50000000 --trees 20 --max-samples 0.02 --file-only        the peak memory
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

from gpuforest import RandomForestClassifier
from gpuforest.cli.demo import generated_table

GROUP_ROWS = 2**20


def parts(n_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, n_rows, GROUP_ROWS):
        yield generated_table(min(GROUP_ROWS, n_rows - start), seed=start)


def write(path: Path, n_rows: int) -> None:
    tables = (pa.table({**{f"x{j}": x for j, x in enumerate(X.T)}, "target": y}) for X, y in parts(n_rows))
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


@contextmanager
def measured(name: str) -> Iterator[list[float]]:
    """Prints the block's time and its peak memory apart from mapped files. The list gets the seconds."""
    done, peak, seconds = threading.Event(), [0], list[float]()

    def watch() -> None:
        while not done.wait(0.02):
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=watch, daemon=True).start()
    start, cpu_start = time.perf_counter(), time.process_time()
    yield seconds
    seconds.append(time.perf_counter() - start)
    done.set()
    print(f"{name:8} {seconds[0]:8.2f} s  {time.process_time() - cpu_start:8.2f} s of CPU  peak {peak[0] / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--max-samples", type=float)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--file-only", action="store_true", help="do not hold the table in memory for comparison")
    arguments = parser.parse_args()
    model = RandomForestClassifier(
        arguments.trees, max_samples=arguments.max_samples, device=arguments.device, random_state=0
    )
    probe, _ = generated_table(1000, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        write(path, 20_000)
        model.fit(path, "target").fit(*generated_table(20_000))  # compiles the kernels
        write(path, arguments.rows)
        pa.default_memory_pool().release_unused()
        print(f"{arguments.rows:,} x 28, {arguments.trees} trees, {model.device_}, {psutil.cpu_count()} cores")
        with measured("Parquet") as from_file:
            model.fit(path, "target")
    if arguments.file_only:
        return
    expected = model.predict_proba(probe)
    X, y = map(np.concatenate, zip(*parts(arguments.rows), strict=True))
    with measured("array") as from_array:
        model.fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(probe), expected)
    print(f"Identical predictions. Parquet over array: {from_file[0] / from_array[0]:.2f}")


if __name__ == "__main__":
    main()
