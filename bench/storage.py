"""Times saving, loading and exporting a forest, beside scikit-learn's pickle of its own forest.

python -m bench.storage covertype.parquet          a table whose label is `target`; 80% of its rows train
python -m bench.storage adult.parquet --no-sklearn
"""

import argparse
import pickle
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import sklearn.ensemble
import treelite

import gpuforest
from gpuforest.tables import prediction_table


def timed(name: str, function: Callable[[], Any], repeats: int = 1) -> Any:
    """Prints the least CPU time, summed over threads."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    print(f"{name:<36}{min(seconds):9.4f} s", flush=True)
    return result


def time_files(model: Any, rival: Any, rows: pd.DataFrame, folder: Path) -> None:
    ours, theirs = folder / "model.gpuforest", folder / "model.pickle"
    timed("save", lambda: model.save(ours))
    loaded = timed("load", lambda: gpuforest.load(ours), 3)
    assert (loaded.predict(rows) == model.predict(rows)).all()
    print(f"{'file':<36}{ours.stat().st_size / 1e6:9.1f} MB, {len(model.forest_.link):,} nodes")
    if rival is not None:
        with theirs.open("wb") as file:
            timed("pickle.dump of scikit-learn's", lambda: pickle.dump(rival, file, pickle.HIGHEST_PROTOCOL))

        def unpickle() -> None:
            with theirs.open("rb") as file:
                pickle.load(file)

        timed("pickle.load of scikit-learn's", unpickle, 3)
        print(f"{'its file':<36}{theirs.stat().st_size / 1e6:9.1f} MB")


def time_exports(model: Any, rows: pd.DataFrame) -> None:
    expected = getattr(model, "predict_proba", model.predict)(rows)
    matrix = next(prediction_table(rows, model.schema_, "").chunks(len(rows))).astype(np.float64)
    if hasattr(model, "estimators_"):
        timed("to_sklearn", model.to_sklearn)
    content = timed("to_onnx", model.to_onnx).SerializeToString()
    session = timed(f"onnxruntime loads {len(content) / 1e6:.0f} MB", lambda: onnxruntime.InferenceSession(content))
    timed("onnxruntime predicts 1 row", lambda: session.run(None, {"X": matrix[:1]}), 5)
    answer = timed(f"onnxruntime predicts {len(rows):,} rows", lambda: session.run(None, {"X": matrix})[-1])
    np.testing.assert_allclose(answer, expected, rtol=1e-12, atol=1e-12)
    exported = timed("to_treelite", model.to_treelite)
    np.testing.assert_array_equal(treelite.gtil.predict(exported, matrix).reshape(expected.shape), expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--regression", action="store_true")
    parser.add_argument("--no-sklearn", action="store_true")
    options = parser.parse_args()
    X = pd.read_parquet(options.table).sample(frac=1, random_state=0)
    y, n_train = X.pop("target"), int(0.8 * len(X))
    name = "RandomForestRegressor" if options.regression else "RandomForestClassifier"

    def fit(library: Any) -> Any:
        return getattr(library, name)(options.trees, random_state=0, n_jobs=-1).fit(X[:n_train], y[:n_train])

    model, rows = fit(gpuforest), X[n_train:][:10_000]
    with tempfile.TemporaryDirectory() as folder:
        time_files(model, None if options.no_sklearn else fit(sklearn.ensemble), rows, Path(folder))
    time_exports(model, rows)


if __name__ == "__main__":
    main()
