"""Times a fit from numeric frames beside one from the same rows in an array.

python -m bench.frames
"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from gpuforest import RandomForestClassifier

from .measure import best_time
from .tables import generate


def main() -> None:
    train, _ = generate(200_000, 28, 2).split()
    frame = pd.DataFrame(train.X).add_prefix("c")
    inputs = {"array": train.X, "pandas": frame, "Polars": pl.from_pandas(frame)}
    model = RandomForestClassifier(random_state=0)
    rounds = [[best_time(partial(model.fit, X, train.y), most=1) for X in inputs.values()] for _ in range(4)]
    seconds = np.min(rounds, axis=0)
    for name, taken in zip(inputs, seconds, strict=True):
        print(f"{name}: {taken:.2f} s, {taken / seconds[0]:.2f} of the array's")


if __name__ == "__main__":
    main()
