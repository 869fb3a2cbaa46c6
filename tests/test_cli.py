"""Each command gives what the Python API gives, or a short message whose advice works."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics

import gpuforest
from gpuforest.devices import CudaStatus

pd = pytest.importorskip("pandas")
CliRunner = pytest.importorskip("typer.testing").CliRunner
app = pytest.importorskip("gpuforest.cli").app

FOREST = "--n-estimators 15 --random-state 3 --device cpu"
SETTINGS = {"n_estimators": 15, "random_state": 3, "device": "cpu"}


def run(line, *more, code=0):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def result(line, *more, code=0):
    return json.loads(run(line, *more, "--json", code=code).stdout)


def read(path):
    if path.endswith("parquet"):
        return pd.read_parquet(path)
    return pd.read_csv(path, sep="\t" if ".tsv" in path else ",", dtype={"id": str})


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{i:04}" for i in range(300)], "wood": rng.choice(["oak", "[/b]", "ash"], 300)})
    frame["size"] = rng.normal(size=300)
    frame["kind"] = np.where(frame["size"] + (frame.wood == "oak") + rng.normal(0, 0.3, 300) > 0.5, "big", "small")
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def classifier(frame):
    model = gpuforest.RandomForestClassifier(**SETTINGS).fit(frame[["wood", "size"]], frame.kind)
    model.save("model.gf")
    return model


@pytest.fixture
def regressor(frame):
    model = gpuforest.RandomForestRegressor(**SETTINGS).fit(frame[["wood", "kind"]], frame["size"])
    model.save("model.gf")
    return model


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_train_grows_the_forest_of_the_frame(frame):
    frame.loc[:9, "kind"] = None
    frame.assign(w=np.arange(300) % 3).to_csv("data.csv", index=False)
    line = f"train data.csv -t kind -o out.gf --drop id --weight w --min-samples-leaf 2 --max-features 1.0 {FOREST}"
    report = result(line)
    expected = gpuforest.RandomForestClassifier(min_samples_leaf=2, max_features=1.0, oob_score=True, **SETTINGS)
    expected.fit(frame[10:][["wood", "size"]], frame.kind[10:], np.arange(10, 300) % 3)
    assert_array_equal(gpuforest.load("out.gf").predict_proba(frame), expected.predict_proba(frame))
    assert_array_equal(expected.predict("data.csv"), expected.predict(frame))
    assert (report["task"], report["n_rows"], report["n_skipped"]) == ("classification", 290, 10)
    assert (report["oob_score"], list(report["top_features"])) == (expected.oob_score_, ["size", "wood"])
    text = run(line).stdout
    assert all(part in text for part in ("[/b], ash, oak", "10 skipped", f"{expected.oob_score_:.4f}"))


def test_flags_reach_the_estimator_and_a_printed_seed_repeats_the_run(frame):
    flags = "--extra-trees --class-weight big=2 --monotonic-cst size=-1 --voting hard --max-features-per-tree none"
    seed = result(f"train data.csv -t kind -o out.gf --drop id --n-estimators 2 --device cpu {flags}")["random_state"]
    model = gpuforest.load("out.gf")
    assert type(model) is gpuforest.ExtraTreesClassifier
    assert (model.class_weight, list(model.monotonic_cst), model.voting) == ({"big": 2}, [0, -1], "hard")
    leaves = model.apply(frame)
    assert_array_equal(
        model.set_params(random_state=seed).fit(frame[["wood", "size"]], frame.kind).apply(frame), leaves
    )


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([0, 1], "classification"),
        ([True, False], "classification"),
        ([0.5, 1, 2], "regression"),
        (range(300), "regression"),
    ],
)
def test_plain_tasks_are_inferred(frame, labels, task):
    frame.assign(kind=np.resize(labels, 300)).to_csv("data.csv", index=False)
    assert result(f"train data.csv -t kind -o out.gf {FOREST}")["task"] == task


@pytest.mark.parametrize("labels", [[3, 4, 8], range(50)])
def test_ambiguous_tasks_are_asked_about(frame, labels):
    frame.assign(kind=np.resize(labels, 300)).to_parquet("data.parquet")
    line = f"train data.parquet -t kind -o out.gf --drop id {FOREST}"
    cures = result(line, code=1)["cures"]
    assert [result(line, *cure["flags"])["task"] for cure in cures] == ["classification", "regression"]


def test_every_cure_for_a_column_is_a_flag_that_works(frame):
    frame.to_csv("data.csv", index=False, sep=";", decimal=",")
    line = f"train data.csv -t kind -o out.gf --drop id {FOREST}"
    assert "--decimal ," in run(line, code=1).stderr
    kinds = [[c["kind"] for c in result(line, *cure["flags"])["columns"]] for cure in result(line, code=1)["cures"]]
    assert kinds == [["category", "number"], ["category", "category"], ["category"]]


@pytest.mark.parametrize("output", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_predict_writes_every_row_in_order(frame, classifier, monkeypatch, output):
    monkeypatch.setattr(sys.modules["gpuforest.cli.predict"], "_CHUNK_ROWS", 77)
    run(f"predict model.gf data.csv -o {output} --keep id --probabilities --votes --device cpu")
    found, trees = read(output), classifier.predict_trees(frame)
    assert list(found) == ["id", "prediction", "probability_big", "probability_small", "votes_big", "votes_small"]
    assert_array_equal(found.id, frame.id)
    assert_array_equal(found.prediction, classifier.predict(frame))
    assert_array_equal(found.filter(like="probability"), classifier.predict_proba(frame))
    assert_array_equal(found.filter(like="votes").T, [(trees == label).sum(axis=1) for label in ("big", "small")])


def test_predict_and_evaluate_a_regressor(frame, regressor):
    run("predict model.gf data.csv -o out.csv --votes --device cpu")
    assert_array_equal(read("out.csv"), np.c_[regressor.predict(frame), regressor.predict_trees(frame)])
    assert result("evaluate model.gf data.csv -t size --device cpu")["r2"] == regressor.score(frame, frame["size"])
    assert "needs a classifier" in run("predict model.gf data.csv -o out.csv --probabilities", code=1).stderr


def test_quantiles(frame):
    run(f"train data.csv -t size -o model.gf --quantiles {FOREST}")
    run("predict model.gf data.csv -o out.parquet --quantile 0.1 --quantile 0.9 --device cpu")
    expected = gpuforest.load("model.gf").predict_quantiles(frame, [0.1, 0.9])
    assert_array_equal(read("out.parquet")[["quantile_0.1", "quantile_0.9"]], expected)


@pytest.mark.parametrize("stored", ["string", "large_string", "binary", "dictionary"])
def test_text_that_a_spreadsheet_would_run_stays_text(frame, classifier, stored):
    formulas, others = ["=1+1", "@a", "=\n1", " +A1", "\t=1", "-2+3"], ["-5", "-", "a=b"]
    cells = pa.array(formulas + others)
    cells = cells.dictionary_encode() if stored == "dictionary" else cells.cast(stored)
    pq.write_table(pa.table(frame[:9][["wood", "size"]]).append_column("=id", cells), "data.parquet")
    run("predict model.gf data.parquet -o out.csv --keep =id --device cpu")
    assert read("out.csv")["'=id"].tolist() == ["'" + cell for cell in formulas] + others


def test_evaluate_agrees_with_scikit_learn(frame, classifier):
    assert "Warning" not in run("evaluate model.gf data.csv -t kind --device cpu").stderr
    frame.loc[:40, "kind"] = "big"
    frame.assign(w=(w := np.arange(300) % 4)).to_csv("data.csv", index=False)
    scores = result("evaluate model.gf data.csv -t kind --weight w --device cpu")
    guess, shares = classifier.predict(frame), classifier.predict_proba(frame)
    expected = {
        "accuracy": metrics.accuracy_score(frame.kind, guess, sample_weight=w),
        "balanced_accuracy": metrics.balanced_accuracy_score(frame.kind, guess, sample_weight=w),
        "brier": metrics.brier_score_loss(frame.kind, shares, sample_weight=w, scale_by_half=False),
        "roc_auc": metrics.roc_auc_score(frame.kind, shares[:, 1], sample_weight=w),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    frame.assign(kind=["new"] * 299 + ["big"]).to_csv("data.csv", index=False)
    assert (
        "299 rows have a label that the model never saw"
        in run("evaluate model.gf data.csv -t kind --device cpu").stdout
    )


def test_export_writes_what_the_model_gives(classifier):
    pytest.importorskip("onnx"), pytest.importorskip("treelite")
    assert result("export model.gf -o out.onnx")["classes"] == ["big", "small"]
    assert Path("out.onnx").read_bytes() == classifier.to_onnx().SerializeToString()
    run("export model.gf -o out.bin --format treelite")
    assert Path("out.bin").read_bytes() == classifier.to_treelite().serialize_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv -t kind -o nowhere/model.gf", "Cannot write"),
        ("train absent.csv -t kind -o model.gf", "absent.csv"),
        ("train data.csv -t knid -o model.gf", "'kind'"),
        ("train data.csv -t kind -o data.csv", "also an input"),
        ("train data.csv -t kind -o run --checkpoint run", "both the model"),
        ("train data.csv -t kind -o run --checkpoint ./run/trees", "both the model"),
        ("train data.csv -t kind -o model.gf --task regression", "needs numbers"),
        ("train data.csv -t kind -o model.gf --max-features most", "max_features"),
        ("train data.csv -t kind -o model.gf --class-weight huge=2", "huge=2"),
        ("train data.csv -t size -o model.gf --task regression --voting hard", "--voting does not apply"),
        ("predict data.csv model.gf -o out.csv", "data.csv"),
        ("predict model.gf data.csv -o data.csv", "also an input"),
        ("predict model.gf data.csv -o out.xlsx", "must end in"),
        ("predict model.gf data.csv -o out.csv --keep name", "no column 'name'"),
        ("evaluate model.gf data.csv -t id --device cpu", "Check --target"),
        ("export model.gf -o out.bin", "--format"),
    ],
)
def test_mistakes_get_a_message_and_change_no_file(classifier, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, code=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_demo():
    report = result("demo --rows 3000 --n-estimators 10 --device cpu")
    assert [trial["accuracy"] > 0.7 for trial in report["trials"]] == [True, True]
    assert sum(report["trials"][0]["row_votes"].values()) == 10


@pytest.mark.parametrize("gpu_present", [False, True])
def test_doctor_fails_only_if_a_gpu_is_wasted(monkeypatch, gpu_present):
    doctor = sys.modules["gpuforest.cli.doctor"]
    monkeypatch.setattr(doctor, "probe_cuda", lambda: CudaStatus(False, gpu_present, "Mend it."))
    monkeypatch.setattr(doctor.shutil, "which", lambda name: None)
    checks = {check["name"]: check for check in result("doctor", code=int(gpu_present))["checks"]}
    assert checks["Forest on cpu"]["status"] == "ok"
    assert checks["CUDA"]["cure"] == ("Mend it." if gpu_present else "")


def test_doctor_compares_the_devices(cuda, monkeypatch):
    monkeypatch.setattr(sys.modules["gpuforest.cli.doctor"].shutil, "which", lambda name: None)
    assert result("doctor")["checks"][-1]["found"] == "identical"


def test_doctor_notices_devices_that_differ(monkeypatch):
    doctor = sys.modules["gpuforest.cli.doctor"]
    monkeypatch.setattr(doctor, "probe_cuda", lambda: CudaStatus(True, True, "A GPU"))
    monkeypatch.setattr(doctor, "_grow", lambda device: [np.array([device])])
    assert "they differ" in run("doctor", code=1).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_file_that_fails_part_way_ends_the_process_with_a_message(tmp_path, encoding):
    Path("data.csv").write_bytes(("a,y\n1,2\n" * 2 + "1,2\n" * 30_000 + "3\n" + "1,2\n" * 5_000_000).encode())
    flags = [tmp_path / "data.csv", "-t", "y", "-o", tmp_path / "m", "--encoding", encoding]
    command, root = [sys.executable, "-m", "gpuforest", "train", *flags], Path(gpuforest.__file__).parents[1]
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=120)
    assert (done.returncode, done.stderr.endswith("the separator: 3\n")) == (1, True), done.stderr


def test_paths_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert result(f"train ~/data.csv -t kind --drop id --output=~/out.gf {FOREST}")["model"] == str(tmp_path / "out.gf")
    assert "also an input" in run("predict ~/out.gf data.csv --output=~/data.csv --device cpu", code=1).stderr


def test_json_spells_labels_that_it_has_no_type_for(frame):
    days = np.where(frame.kind == "big", np.datetime64("2024-01-01"), np.datetime64("2024-02-01"))
    gpuforest.RandomForestClassifier(**SETTINGS).fit(frame[["size"]], days).save("model.gf")
    assert result("explain model.gf data.csv --row 0 --label 2024-02-01")["label"] == "2024-02-01"


def test_votes_count_the_trees_that_were_grown(frame, classifier):
    classifier.set_params(n_estimators=40, warm_start=True).save("model.gf")
    run("predict model.gf data.csv -o out.csv --votes --device cpu")
    assert_array_equal(read("out.csv").votes_big, (classifier.predict_trees(frame) == "big").sum(axis=1))


def test_a_model_with_several_outputs_predicts_and_says_what_it_cannot_do(frame):
    model = gpuforest.RandomForestClassifier(**SETTINGS).fit(frame[["size"]], frame[["kind", "wood"]])
    model.save("model.gf")
    run("predict model.gf data.csv -o out.csv --device cpu")
    assert_array_equal(read("out.csv"), model.predict(frame))
    for line in ("evaluate -t kind", "importance -t kind", "explain --row 0", "predict -o out.csv --votes"):
        assert "one output, but this one has 2" in run(f"{line} model.gf data.csv", code=1).stderr


def test_the_model_remembers_which_cells_mean_no_value(frame):
    frame.loc[frame.kind == "big", "size"] = np.nan
    frame.to_csv("data.csv", index=False, na_rep="-999")
    run(f"train data.csv -t kind -o model.gf --drop id --missing -999 {FOREST}")
    run("predict model.gf data.csv -o out.csv --device cpu")
    assert_array_equal(read("out.csv").prediction, frame.kind)
    model = pickle.loads(pickle.dumps(gpuforest.load("model.gf")))
    assert_array_equal(model.predict_proba("data.csv"), model.predict_proba(frame))
    assert result("evaluate model.gf data.csv -t kind --missing other --device cpu")["accuracy"] == 1


def test_a_kept_duration_stays_one(frame, classifier):
    frame.assign(wait=(wait := pd.to_timedelta(frame.index, "s"))).to_parquet("data.parquet")
    run("predict model.gf data.parquet -o out.parquet --keep wait --device cpu")
    assert read("out.parquet").wait.tolist() == wait.tolist()
    run("predict model.gf data.parquet -o out.csv --keep wait --device cpu")
