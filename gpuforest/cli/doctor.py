"""`gpuforest doctor`."""

import importlib.metadata
import platform
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import __version__
from ..devices import CudaStatus, probe_cuda
from ..estimators import RandomForestClassifier, RandomForestRegressor
from .command import Report
from .demo import generated_table
from .display import table, working

_REINSTALL = "In the gpuforest checkout run `pip install --force-reinstall .`, best in a new virtual environment."
_CUPY_BUILDS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_CUDA_13_DRIVER = 580  # the first driver series that runs it


class Check(NamedTuple):
    name: str
    status: Literal["ok", "absent", "problem"]  # what is absent is not needed on this machine
    found: str
    cure: str = ""


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _package(name: str, needed: bool, cure: str) -> Check:
    if version := _version(name):
        return Check(name, "ok", version)
    return Check(name, "problem", "not installed", cure) if needed else Check(name, "absent", "not installed")


def _driver() -> tuple[Check, int | None]:
    """What nvidia-smi reports, and the driver's series."""
    if not shutil.which("nvidia-smi"):
        return Check("NVIDIA driver", "absent", "nvidia-smi was not found"), None
    query = ["nvidia-smi", "--query-gpu=driver_version,name,memory.total", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
        return Check("NVIDIA driver", "ok", answer), int(answer.partition(".")[0])
    except (subprocess.SubprocessError, OSError, ValueError) as error:
        said = (getattr(error, "stdout", None) or str(error)).strip()
        cure = "Reboot if the driver was just updated, or install it again. A container needs `--gpus all`."
        return Check("NVIDIA driver", "problem", str(said), cure), None


def _cuda_packages(series: int | None, needed: bool) -> Iterator[Check]:
    extra = "cuda12" if series and series < _CUDA_13_DRIVER else "cuda13"
    install = f'In the gpuforest checkout run `pip install ".[{extra}]"`.'
    builds = [name for name in _CUPY_BUILDS if _version(name)]
    if len(builds) > 1 or (extra == "cuda12" and "cupy-cuda13x" in builds):
        found = f"{', '.join(builds)}: " + ("they conflict" if len(builds) > 1 else "too new for this driver")
        yield Check("cupy", "problem", found, f"Run `pip uninstall {' '.join(builds)}`. {install}")
    else:
        yield _package(builds[0] if builds else "cupy", needed, install)
    yield _package("numba-cuda", needed, install)


def _grow(device: str) -> list[np.ndarray]:
    """Two small forests' answers, on a table with gaps that is large enough to need every stage of growth."""
    X, y = generated_table(4000, 6)
    amounts = X[:, 4] + y
    X[::7, 0] = np.nan
    settings: dict[str, Any] = {"n_estimators": 3, "random_state": 0, "device": device}
    classifier, regressor = (
        RandomForestClassifier(**settings).fit(X, y),
        RandomForestRegressor(**settings).fit(X, amounts),
    )
    if classifier.score(X, y) < 0.9:
        raise RuntimeError("the forest did not learn its own training rows")
    return [classifier.apply(X), classifier.predict_proba(X), regressor.apply(X), regressor.predict(X)]


def _forests(cuda: CudaStatus) -> Iterator[Check]:
    answers = {}
    for device in ("cpu", "cuda") if cuda.usable else ("cpu",):
        try:
            answers[device] = _grow(device)
            yield Check(f"Forest on {device}", "ok", "grows and predicts")
        except Exception as error:  # whatever it is, it is the finding
            yield Check(f"Forest on {device}", "problem", f"{type(error).__name__}: {error}"[:500], _REINSTALL)
    if len(answers) == 2 and all(map(np.array_equal, *answers.values())):
        yield Check("GPU against CPU", "ok", "identical")
    elif len(answers) == 2:
        yield Check("GPU against CPU", "problem", "they differ", "Use --device cpu, and report this output as a bug.")


def doctor() -> Report:
    """Check the installation, grow a small forest on each device, and say how to mend what is wrong."""
    driver, series = _driver()
    cuda = probe_cuda()
    checks = [Check("gpuforest", "ok", f"{__version__}, Python {platform.python_version()}, {platform.platform()}")]
    checks += [_package(name, True, _REINSTALL) for name in ("numpy", "numba", "scikit-learn", "duckdb", "pyarrow")]
    checks += [driver, *_cuda_packages(series, needed=cuda.gpu_present)]
    if cuda.gpu_present and not cuda.usable:
        checks.append(Check("CUDA", "problem", "a GPU is present, but cannot be used", cuda.reason))
    else:
        checks.append(Check("CUDA", "ok" if cuda.usable else "absent", cuda.reason))
    with working("Growing forests. The first run compiles the kernels."):
        checks += _forests(cuda)
    problems = [f"{check.name}: {check.cure}" for check in checks if check.status == "problem"]
    verdict = problems or [f"All is well. Forests grow on the {'GPU' if cuda.usable else 'CPU'}."]
    data = {"ok": not problems, "cuda": cuda.usable, "checks": [check._asdict() for check in checks]}
    return Report(
        data, [table(["Check", "Status", "Found"], [check[:3] for check in checks]), *verdict], bool(problems)
    )
