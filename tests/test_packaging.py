"""What gets installed, and what the manual shows."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gpuforest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_wheel_holds_every_module_once(tmp_path):
    source = tmp_path / "source"
    for name in ("gpuforest", "kernels"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    names = zipfile.ZipFile(next((source / "dist").glob("*.whl"))).namelist()
    expected = {
        f"gpuforest/{path.relative_to(source).as_posix().removeprefix('gpuforest/')}"
        for name in ("gpuforest", "kernels")
        for path in (source / name).rglob("*.py")
    }
    assert {name for name in names if ".dist-info/" not in name} == {*expected, "gpuforest/py.typed"}


def test_importing_needs_only_what_scikit_learn_and_numba_bring():
    blocked = (
        "cupy",
        "dask",
        "duckdb",
        "matplotlib",
        "pandas",
        "pyarrow",
        "rich",
        "typer",
        *["psutil"] * (sys.platform == "linux"),
    )
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked})); import gpuforest, bench.gpu, bench.speed"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(code, names)
    assert names["model"].oob_score_ > 0.9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_api_page_has_every_parameter():
    text = (ROOT / "docs/api.md").read_text()
    for forest in (gpuforest.RandomForestClassifier(), gpuforest.RandomForestRegressor()):
        assert [name for name in forest.get_params() if f"| `{name}` |" not in text] == []
