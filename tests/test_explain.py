"""Explanations in words, in plots and on the command line."""

import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from insight_helpers import fitted
from numpy.testing import assert_allclose

import gpuforest
from gpuforest import plot

pd = pytest.importorskip("pandas")
ODD = r"cost $\frac$ [/b]"  # neither a formula nor markup


@pytest.fixture
def sales(rng):
    """A frame of every kind of column, its labels, and a model."""
    X = pd.DataFrame({"wood": rng.choice(["ash", "elm", "fir", "oak"], 300), ODD: rng.normal(size=300)})
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, 300), "D")
    X["dry"], X["wait"] = rng.random(300) < 0.5, pd.to_timedelta(rng.integers(0, 99, 300), "h")
    y = np.where((X.wood == "oak") + X[ODD] + (X.day > "2024-02-15") + X.dry > 1.2, "sold", "kept")
    X.loc[::7, ODD] = X.loc[::11, "wood"] = np.nan
    return X, y, gpuforest.RandomForestClassifier(9, random_state=0).fit(X, y)


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


def obeys(X, rule):
    """The rows that meet a rule, read as a person would read it."""
    name, verb, rest, missing = re.fullmatch(r"(.*?) (<=|>|is not|is) (.*?)( \(or missing\))?", rule).groups()
    column, levels = X[name], re.findall(r"'(\w+)'", rest) or [rest == "True"]
    if rest == "missing":
        return column.isna() == (verb == "is")
    if verb in ("<=", ">"):
        limit = {"day": pd.Timestamp, "wait": pd.Timedelta}.get(name, float)(rest)
        met = column <= limit if verb == "<=" else column > limit
    else:
        met = column.isin(levels) == (verb == "is")
    return met.where(column.notna(), bool(missing))


def test_following_the_printed_tree_gives_its_answers(sales):
    X, _, model = sales
    X.loc[::5, "wood"] = "new"
    for tree in range(3):
        reaching, answers = [np.ones(len(X), bool)], np.full(len(X), "", object)
        for line in model.tree_text(tree).splitlines():
            depth, (rule, _, answer) = line.count("|   ") + 1, line.replace("|   ", "").partition(" -> ")
            reaching[depth:] = [reaching[depth - 1] & obeys(X, rule).to_numpy(bool)]
            answers[reaching[depth]] += answer[1:5]
        assert answers.tolist() == model.predict_trees(X)[:, tree].tolist()


def test_a_path_holds_for_its_row_and_leads_to_its_leaf(sales):
    X, _, model = sales
    leaves, answers = model.apply(X), model.predict_trees(X)
    for row in range(12):
        *rules, answer = model.explain(X[row : row + 1]).path(tree := row % 9)
        met = np.all([obeys(X, rule) for rule in rules], axis=0)
        assert met[row] and (leaves[met, tree] == leaves[row, tree]).all()
        assert answer.startswith(f"-> '{answers[row, tree]}'")


def test_rules_in_words():
    def text(values):
        model = gpuforest.RandomForestRegressor(1, bootstrap=False).fit(pd.DataFrame({"a": values}), [0, 0, 5])
        return model.tree_text(), model.explain({"a": values[2]}).path(0)[0]

    assert text([1, 2, 3])[0] == "a <= 2.5 (or missing) -> 0 from 2 rows\na > 2.5 -> 5 from 1 row"
    assert text([20240100, 20240101, 20240102])[1] == "a > 20240101.5"
    assert text([0, 0.99999996, 0.99999998])[1] == "a > 0.99999997"
    assert text(pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"]))[1] == "a > 2024-01-03"
    assert text(pd.to_timedelta([1, 2, 3], "h"))[1] == "a > 2:30:00"
    assert text([False, False, True])[1] == "a is True"
    assert text([1, 2, np.nan])[1] == "a is missing"


def test_max_depth_cuts_the_text_short(sales):
    lines = sales[2].tree_text(-1, max_depth=1).splitlines()
    assert len(lines) == 2
    n_rows = sum(int(re.search(r"\.\.\. .* from (\d+) rows", line)[1]) for line in lines)
    assert n_rows == len(set(sales[2].estimators_samples_[-1]))


def test_an_explanation_agrees_with_the_model(sales):
    X, _, model = sales
    one, found = X[3:4], model.explain(X[3:4], label="sold")
    assert (found.prediction, found.value) == (model.predict(one)[0], model.predict_proba(one)[0, 1])
    assert found.votes == pd.Series(model.predict_trees(one)[0]).value_counts().to_dict()
    amounts = {c.feature: c.amount for c in found.contributions}
    assert amounts == dict(zip(X, model.shap_values(one)[0, :, 1], strict=True))
    assert list(amounts.values()) == sorted(amounts.values(), key=abs, reverse=True)
    assert found.baseline + sum(c.amount for c in found.largest(2)) == pytest.approx(found.value)
    assert f"day = {X.day[3]:%Y-%m-%d}" in str(found) and f"wood = '{X.wood[3]}'" in str(found)


@pytest.mark.parametrize("index", [0, 3])
def test_a_row_may_come_in_any_form(sales, index):
    X, _, model = sales
    row, expected = X.iloc[index], str(model.explain(X[index : index + 1]))
    for form in (row, row[::-1].to_dict(), row.tolist(), row.to_numpy(), [row.tolist()], X.to_records(False)[index]):
        assert str(model.explain(form)) == expected


def test_several_outputs():
    model, X, _ = fitted("outputs")
    assert model.explain(X[0], output=1).prediction == model.predict(X[:1])[0, 1]
    model = fitted("class outputs", voting="hard", max_depth=2)[0]
    found = model.explain(X[0], output=1)
    assert found.prediction == model.predict(X[:1])[0, 1] and found.value == found.votes[found.label] / 4
    assert found.baseline + sum(c.amount for c in found.contributions) == pytest.approx(found.value)


def test_a_row_on_the_gpu(cuda):
    model, X, _ = fitted("classes", 30)
    expected = model.explain(X[0])
    found = model.set_params(device="cuda").explain(cuda.asarray(X)[0])
    assert (found.contributions, found.votes, found.path(1)) == (
        expected.contributions,
        expected.votes,
        expected.path(1),
    )


def test_refusals(sales):
    X, _, model = sales
    calls = {
        "one row, but got 2": lambda: model.explain(X[:2]),
        "not one of the model's classes": lambda: model.explain(X[:1], label="lost"),
        "output must be": lambda: model.explain(X[:1], output=1),
        "from 0 to 8": lambda: model.explain(X[:1]).path(9),
        "max_depth must be": lambda: model.tree_text(max_depth=0),
        "no meaning for a regressor": lambda: fitted("regression")[0].explain([0] * 5, label=1),
        "not fitted": lambda: gpuforest.RandomForestClassifier().explain(X[:1]),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_plots_show_the_numbers(sales, pyplot):
    X, y, model = sales
    result, curve, found = model.oob_permutation_importance(X, y), model.oob_error_curve(X, y), model.explain(X[:1])
    figure, axes = pyplot.subplots(3)
    assert plot.importances(result, X.columns, top=4, ax=axes[0]) is axes[0]
    assert_allclose([bar.get_width() for bar in axes[0].patches], np.sort(result.importances_mean)[:0:-1])
    assert axes[0].get_yticklabels()[0].get_text() == ODD.replace("$", r"\$")
    assert_allclose(plot.oob_curve(curve, label=ODD, ax=axes[1]).lines[0].get_xydata(), np.c_[1:10, curve])
    bars = plot.contributions(found, top=2, ax=axes[2]).patches
    assert len(bars) == 3 and sum(bar.get_width() for bar in bars) == pytest.approx(found.value - found.baseline)
    figure.savefig(io.BytesIO())  # a name that was taken for a formula would fail here


def test_plots_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\.\[plot\]"):
        plot.oob_curve([1.0])


def test_the_command_line(sales, pyplot, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from gpuforest.cli import app

    def run(line, code=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    monkeypatch.chdir(tmp_path)
    X, y = sales[0].drop(columns="wait"), sales[1]
    X.assign(fate=y).to_csv("data.csv", index=False)
    X.assign(fate=y)[::-1].to_csv("other.csv", index=False)
    run("train data.csv --target fate -o model --n-estimators 30 --random-state 0")
    model = gpuforest.load("model")
    found, means = (
        model.explain(X[5:6], label="sold"),
        model.oob_permutation_importance("data.csv", "fate").importances_mean,
    )
    assert str(found) in run("explain model data.csv --row 5 --label SOLD --plot row.png")
    assert run("explain model data.csv --row 5 --tree 2 --json")["path"] == found.path(2)
    assert run("explain model --tree 1 --max-depth 2").strip() == model.tree_text(1, max_depth=2)
    ranked = run("importance model data.csv --target fate --plot all.svg --json")["features"]
    assert [(f["importance"], f["feature"]) for f in ranked] == sorted(zip(means, X, strict=True), reverse=True)
    assert Path("row.png").read_bytes().startswith(b"\x89PNG") and "<svg" in Path("all.svg").read_text()
    assert ODD in run("importance model data.csv --target fate")
    assert "not the data" in run("importance model other.csv --target fate", 1)
    assert "Choose one with --row" in run("explain model data.csv", 1)
    assert "from 0 to 299" in run("explain model data.csv --row 300", 1)
    assert ".png" in run("explain model data.csv --row 0 --plot data.csv", 1)
