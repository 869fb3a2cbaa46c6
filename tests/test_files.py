"""A file gives the table that the same data frame gives, or an error whose advice works."""

import gzip
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier, load
from gpuforest.files import FileError, evaluation_data, prediction_data, training_data
from gpuforest.files import table as file_table
from gpuforest.tables import prediction_table, training_table

pytest.importorskip("duckdb")
pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")


def make_frame(n=40):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": rng.choice(["São Paulo", "Oslo", 'It\'s "big", too', "None"], n),
            "price": rng.uniform(-50, 5000, n).round(2),
            "count": rng.integers(0, 3000, n),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 600, n), "D"),
            "ok": rng.random(n) < 0.5,
            "label": rng.choice(["cat", "dog"], n),
        }
    )
    frame.loc[3, ["city", "price", "day"]] = None
    return frame


FRAME = make_frame()
X = FRAME.drop(columns="label")
CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def rows(table, max_rows=7):
    chunks = list(table.chunks(max_rows))
    assert [len(c) for c in chunks] == np.diff([*range(0, table.n_rows, max_rows), table.n_rows]).tolist()
    assert {chunk.dtype for chunk in chunks} == {table.dtype}
    return np.vstack(chunks)


def assert_reads_as(data, frame, target="label", categorical="from_dtype"):
    expected = training_table(frame.drop(columns=target), categorical)
    assert data.table.schema == expected.schema
    assert_array_equal(rows(data.table), rows(expected))
    assert data.y.tolist() == frame[target].tolist()


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def refusal(function, *args, **options):
    with pytest.raises(FileError) as caught:
        function(*args, **options)
    return caught.value


SAME = {
    "plain": CSV,
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "index": FRAME.to_csv(),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mixed line ends": CSV.replace("\n", "\r\n", 5),
    "blank rows": "\n" + CSV.replace("\n", "\n\n  \n,,,,,\n", 3) + "\n\n",
    "joined files": FRAME[:9].to_csv(index=False) + FRAME[9:].to_csv(index=False),
    "joined files with an index": FRAME[:9].to_csv() + FRAME[9:].to_csv(),
    "title": "Sales, 2024\n\n" + CSV,
    "padded title": "Sales,,,,,\r\n,,,,,\r\n" + CSV,
    "two-row header": "Where,What,What,When,Other,Other\n" + CSV,
    "title over two lines": '"Sales\nof 2024",,,,,\n' + CSV,
    "comments": "# one\n# two\nsep=,\n" + CSV,
    "padded cells": FRAME.to_csv(index=False, sep=";").replace(";", " ; ").replace('" ;', '";'),
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "NA": FRAME.to_csv(index=False, na_rep="NA"),
    "decomposed accents": CSV.replace("ã", "a\u0303", 2),
    "upper case booleans": CSV.replace("True", "TRUE"),
    **{f: FRAME.to_csv(index=False, date_format=f) for f in ("%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%b %d, %Y")},
    "12 hours": FRAME.to_csv(index=False, date_format="%Y-%m-%d %I:%M:%S %p"),
    "day first with a zone": FRAME.to_csv(index=False, date_format="%d/%m/%Y 02:00:00+02:00"),
    "zone": FRAME.to_csv(index=False, date_format="%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_ordinary_ways_of_saving(save, text):
    assert_reads_as(training_data(save(text), "label"), FRAME)


def grouped(thousands, decimal):
    def spell(value):
        return f"{value:,.2f}".translate(str.maketrans(",.", thousands + decimal))

    return FRAME.assign(price=FRAME.price.map(spell, na_action="ignore")).to_csv(index=False, sep=";")


CURED = {
    "decimal comma": (FRAME.to_csv(index=False, sep=";", decimal=","), "'price'.*data row"),
    "thousands commas": (grouped(",", "."), "'price'"),
    "thousands points": (grouped(".", ","), "'price'"),
    "thousands spaces": (grouped("\u202f", ","), "'price'"),
    "stray word": (CSV.replace(",,", ",oops,", 1), "'price'.*data row 4 has 'oops'"),
    "short years": (FRAME.to_csv(index=False, date_format="%d/%m/%y"), "'day'"),
    "month names": (FRAME.to_csv(index=False, date_format="%d-%b-%y"), "'day'"),
    "weekdays": (FRAME.to_csv(index=False, date_format="%a %b %d %H:%M:%S %Y"), "'day'"),
    "year first": (FRAME.to_csv(index=False, date_format="%Y-%m-%d at %H:%M"), "'day'"),
    "latin-1": (CSV.encode("latin-1"), "not utf-8"),
    "whole numbers with points": (
        FRAME.assign(count=[f"{n:,}".replace(",", ".") for n in FRAME["count"]]).to_csv(
            index=False, sep=";", decimal=","
        ),
        "'count' is ambiguous",
    ),
}


@pytest.mark.parametrize(("content", "message"), CURED.values(), ids=CURED)
def test_the_first_cure_gives_the_clean_table(save, content, message):
    with pytest.raises(FileError, match=message) as caught:
        training_data(save(content), "label")
    assert_reads_as(training_data(save(content), "label", **caught.value.cures[0].options), FRAME)


def test_compression_and_encoding(save):
    assert_reads_as(training_data(save(gzip.compress(CSV.encode()), "a [1]'s.CSV.GZ"), "label"), FRAME)
    assert_reads_as(training_data(save(pa.compress(CSV.encode(), "zstd", True), "a.tsv.zst"), "label"), FRAME)
    assert_reads_as(training_data(save(CSV.encode("utf-16")), "label", encoding="utf-16"), FRAME)


def test_ambiguous_dates_are_not_guessed(save):
    path = save("day,y\n01/02/1970,1\n03/01/1970,2\n")
    days = [rows(training_data(path, "y", **cure.options).table) for cure in refusal(training_data, path, "y").cures]
    assert_array_equal(np.hstack(days) / 86400, [[31, 1], [2, 59]])


@pytest.mark.parametrize("spell", ["${}.50", "{} kg", "{}%", "({})", "Mon 1{} March 2020", "2020-13-{}"])
def test_other_spellings_of_numbers_and_dates_never_pass_for_categories(save, spell):
    path = save("a,y\n" + "".join(f"{spell.format(i % 10 if 'Mon' in spell else i)},1\n" for i in range(20)))
    error = refusal(training_data, path, "y")
    assert training_data(path, "y", **error.cures[-2].options).table.schema.columns[0].kind == "category"


def test_a_target_that_is_mostly_numbers_can_be_classes_but_cannot_be_left_out(save):
    path = save("Sizes,\na,y\n1,1\n2,2\n3,many\n")
    found = [training_data(path, "y", **cure.options).y.tolist() for cure in refusal(training_data, path, "y").cures]
    assert found == [[1, 2], ["1", "2", "many"]]
    with pytest.raises(TypeError, match="as strings"):
        training_data(path, np.arange(3))


@pytest.mark.parametrize("cell", ["5%", "$5.50", "5 €"])
def test_even_a_single_amount_with_a_sign_is_asked_about(save, cell):
    assert cell in str(refusal(training_data, save(f"a,y\n{cell},1\n"), "y"))


def test_a_given_format_turns_digits_into_dates(save):
    path = save(FRAME.to_csv(index=False, date_format="%Y%m%d"))
    assert_reads_as(training_data(path, "label", date_format="%Y%m%d"), FRAME)


def test_a_stray_cell_far_down_is_found(save):
    path = save("a,y\n" + "1.5,1\n" * 100_000 + "x,2\n")
    assert "data row 100001 has 'x'" in str(refusal(training_data, path, "y"))


def test_files_without_a_header(save):
    for text in ('1 ?  a\n  2 0.5 b\n3 007 "a"\n', "1, ?, a\n2, 0.5, b\n3, 7, a\n"):
        data = training_data(save(text), "x0")
        assert_array_equal(rows(data.table), [[np.nan, 0], [0.5, 1], [7, 0]])
    assert_array_equal(rows(prediction_data(save("4,b\n"), data.table.schema)), [[4, 1]])
    assert_array_equal(rows(prediction_data(save("9,4,b\n"), data.table.schema)), [[4, 1]])
    assert training_data(save("p,x\ne,y\np,x\n"), "x0").y.tolist() == ["p", "e", "p"]
    assert training_data(save("400,410,kind\n1,2,a\n"), "kind").table.schema.names == ["400", "410"]
    assert training_data(save("4,5\n1,2\n"), "5", header=True).y.tolist() == [2]


def test_rows_without_a_label_are_skipped_and_claim_no_levels(save):
    data = training_data(save("a,y,w\nz,NA,\nb,1,2\nq,,1\nc,2.0,0.5\n"), "y", weight="w")
    assert (data.y.tolist(), data.y.dtype, data.sample_weight.tolist()) == ([1, 2], np.int64, [2, 0.5])
    assert (data.n_skipped, data.table.schema.columns[0].levels) == (2, ("b", "c"))


def test_a_label_that_may_be_a_gap_is_asked_about(save):
    path = save("a,y\n1,EU\n2,NA\n3,None\n")
    found = [training_data(path, "y", **cure.options).y.tolist() for cure in refusal(training_data, path, "y").cures]
    assert found == [["EU", "None"], ["EU", "NA", "None"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,y\n", "no row with a value"),
        ("y\n1\n", "no column left"),
        ("a,b\n1,2\n", "no column 'y'. Its columns are 'a', 'b'"),
        ("a,b,y\n1,2,3\n4,5,6\n7,8", "fewer than 3 cells.*7,8"),
        ("a,b,y\n1,2,3\n4,5,6\n7,8,9,\n", "more than 3 cells"),
        ('a,y\n1,p\n2,q\n3,"p\n4,q\n5,p\n', "quote"),
        ("a,y\n1,2,3\n4,5,6\n", "Line 1 .* has 2 cells"),
        ("a,y\nb,1\nc,2\nTotal,3\n", "last row"),
        ("a,y\n1,dog\n2,Dog\n", "'Dog' and 'dog'"),
        ("a,y\n1,2020-01-01\n", "holds dates"),
    ],
)
def test_broken_files(save, text, message):
    with pytest.raises(FileError, match=message):
        training_data(save(text), "y")


def test_unreadable_locations(save, tmp_path):
    with pytest.raises(FileNotFoundError):
        training_data(tmp_path / "*.csv", "y")
    assert "local" in str(refusal(training_data, "file:///data.csv", "y"))
    assert "Unpack" in str(refusal(training_data, save("", "a.tar.gz"), "y"))
    assert "whole Parquet" in str(refusal(training_data, save(FRAME.to_parquet()[:-9], "a.parquet"), "y"))
    cut = gzip.compress(make_frame(9000).to_csv().encode())[:-999]
    assert "Cannot read" in str(refusal(training_data, save(cut, "a.csv.gz"), "label"))


@pytest.mark.parametrize("kept_bytes", [0, 2**20])
def test_parquet_types_and_streaming(save, monkeypatch, kept_bytes):
    monkeypatch.setattr(file_table, "_KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(file_table, "_BATCH_ROWS", 11)
    ticks = np.random.default_rng(1).integers(-(10**18), 10**18, len(FRAME))
    frame = FRAME.assign(
        City=FRAME.city.astype("category"),
        code=pd.Categorical(np.arange(len(FRAME)).astype(str)),
        single=np.float32(FRAME.price),
        wait=pd.to_timedelta(ticks),
        instant=pd.to_datetime(ticks),
        zoned=FRAME.day.dt.tz_localize("Asia/Tokyo"),
        clock=pd.to_datetime(ticks).time,
        money=[Decimal(int(n)) / 100 for n in FRAME["count"]],
        long_id=ticks,
        void=None,
    ).set_axis(ticks)
    path, listed = save(frame.to_parquet(), "data.parquet"), ["city", "City", "code", "long_id", "single", "day"]
    assert_reads_as(training_data(path, "label"), frame)
    data = training_data(path, "label", categorical_features=listed)
    assert_reads_as(data, frame, categorical=listed)
    assert_array_equal(rows(prediction_data(path, data.table.schema), 25), rows(data.table))


def test_parquet_text_that_is_numbers_is_asked_about(save):
    path = save(FRAME.astype({"count": str}).to_parquet(), "data.parquet")
    assert_reads_as(training_data(path, "label", **refusal(training_data, path, "label").cures[0].options), FRAME)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_folders_globs_and_partitions(save, tmp_path, suffix):
    def content(frame):
        return frame.to_parquet() if suffix == "parquet" else frame.to_csv(index=False)

    save(content(FRAME[:15]), f"run=1/zone=north/part-2.{suffix}")
    save(content(FRAME[15:30][FRAME.columns[::-1]]), f"run=1/zone=north/part-10.{suffix}")
    save(content(FRAME[30:]), f"run=1/zone=south/part-0.{suffix}")
    save("done", "run=1/_SUCCESS"), save("notes", "run=1/README.txt")
    save(content(FRAME[30:]), f"run=1/zone=south/part-0.{suffix}.bak")
    expected = FRAME.assign(zone=["north"] * 30 + ["south"] * 10)
    for location in ("run=1", f"run=1/*/*.{suffix}"):
        assert_reads_as(training_data(tmp_path / location, "label"), expected)
    save(content(X), f"run=1/zone=south/part-1.{suffix}")
    assert "only one has 'label'" in str(refusal(training_data, tmp_path / "run=1", "label"))


def test_prediction_keeps_the_types_of_training(save):
    trained = pd.DataFrame(
        {"code": ["007", "A1", "NA"], "size": [1.5, 2, 3], "id": [2**60, 2**60 + 1, 5], "n": [1, 2, 3]}
    )
    schema = training_table(trained, ["code", "id", "n"]).schema
    table = prediction_data(save(f"ID,n,extra,size,code\n{2**60 + 1},2.0,x,,007\n6,9,y,?,7\n5,,z,,NA\n"), schema)
    assert_array_equal(rows(table), [[0, np.nan, 2, 1], [3, np.nan, 3, 3], [2, np.nan, 0, np.nan]])
    assert [batch.to_pydict() for batch in table.other_columns(["code"], 2)] == [
        {"code": ["007", "7"]},
        {"code": ["NA"]},
    ]
    assert "'size' should hold numbers" in str(refusal(prediction_data, save("code,size,id,n\na,big,1,1\n"), schema))
    assert "no column 'size'" in str(refusal(prediction_data, save("code,id,n\na,1,1\n"), schema))


def test_one_row_at_a_time_reads_like_the_frame(save):
    schema = training_table(X).schema
    for i in (0, 3):
        row = X[i : i + 1]
        assert_array_equal(rows(prediction_data(save(row.to_csv()), schema)), rows(prediction_table(row, schema, "")))


def test_evaluation_reads_labels_as_the_classes_are(save):
    path, schema = save("a,y\n1,01\n2,\n3,2\n"), training_table(pd.DataFrame({"a": [1]})).schema
    assert evaluation_data(path, schema, "y", classes=["01", "x"]).y.tolist() == ["01", "2"]
    data = evaluation_data(path, schema, "y")
    assert (data.y.tolist(), rows(data.table).tolist(), data.n_skipped) == ([1, 2], [[1], [3]], 1)


def test_a_file_that_changes_between_passes_is_refused(save):
    table = prediction_data(save(CSV), training_table(X).schema)
    for text in (CSV + BODY, HEADER + "\n"):
        save(text)
        assert "changed" in str(refusal(rows, table))


def test_a_table_that_was_read_for_another_model_is_refused(save):
    schema = training_data(save("a,b,y\nash,1,0\noak,2,1\n"), "y").table.schema
    same = training_data(save("a,b,y\noak,5,0\nash,6,1\n"), "y").table
    assert_array_equal(rows(prediction_table(same, schema, "")), [[1, 5], [0, 6]])
    for text in ("a,b,y\noak,1,0\n", "b,a,y\n1,ash,0\n2,oak,1\n", "b,y\n1,0\n"):
        with pytest.raises(ValueError, match="other columns or levels"):
            prediction_table(training_data(save(text), "y").table, schema, "")


def test_a_header_of_numbers_is_told_from_a_row_of_numbers(save):
    schema = training_data(save("400,410,kind\n1,2,a\n"), "kind").table.schema
    assert_array_equal(rows(prediction_data(save("410,400\n5,6\n"), schema)), [[6, 5]])
    unnamed = training_table(np.zeros((1, 3))).schema
    assert_array_equal(rows(prediction_data(save("0,1,2\n4,5,6\n"), unnamed)), [[4, 5, 6]])
    assert_array_equal(rows(prediction_data(save("0,1,0\n1,1,0\n"), unnamed)), [[0, 1, 0], [1, 1, 0]])
    assert training_data(save("0,1,cat\n1,1,cat\n"), "x2").table.n_rows == 2


@pytest.mark.parametrize("spell", ["{}:30", "{} days 00:30:00"])
def test_a_stray_word_among_times_is_the_cell_that_is_named(save, spell):
    path = save(f"a,y\n{spell.format(0)},1\n{spell.format(1)},1\nlate,2\n")
    error = refusal(training_data, path, "y")
    assert "mostly times, but data row 3 has 'late'" in str(error)
    assert rows(training_data(path, "y", **error.cures[0].options).table)[0] == 1800


def test_parquet_durations_in_different_units_are_refused(save, tmp_path):
    for unit in ("s", "ms"):
        save(pd.DataFrame({"wait": np.array([5], f"m8[{unit}]"), "y": 1}).to_parquet(), f"{unit}.parquet")
    assert "Save it in one unit" in str(refusal(training_data, tmp_path, "y"))


def test_an_encoding_that_failed_is_not_recommended_again(save):
    error = refusal(training_data, save("a,y\n€,1\n".encode("cp1252")), "y", encoding="latin-1")
    assert ("Save it as UTF-8" in error.problem, error.cures) == (True, ())


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_number_that_means_no_value_is_matched_by_value(save, kind):
    frame = pd.DataFrame({"a": [1, -999, 3], "b": [0.5, -999, 1], "c": np.float32([-99.9, 2, 3]), "y": [0, 1, -999]})
    path = save(getattr(frame, f"to_{kind}")(index=False), f"data.{kind}")
    data = training_data(path, "y", missing=["-999", "-99.9", "unknown"])
    assert_array_equal(rows(data.table), [[1, 0.5, np.nan], [np.nan, np.nan, 2]])
    assert (data.y.tolist(), data.n_skipped) == ([0, 1], 1)


@pytest.mark.parametrize("cell", ["1.10.2", "2024-01-05 to 2024-02-01"])
def test_no_format_is_offered_for_what_is_not_one_date(save, cell):
    cures = refusal(training_data, save(f"a,y\n{cell},1\n"), "y").cures
    assert [cure for cure in cures if "date_format" in cure.options] == []


def test_times_of_day_on_either_clock(save):
    table = training_data(save("a,y\n1:05 PM,1\n12:00:30 am,2\n13:05,3\n"), "y").table
    assert (table.schema.columns[0].kind, rows(table).ravel().tolist()) == ("duration", [47100, 30, 47100])


def test_listed_codes_that_are_equal_as_numbers_stay_apart(save):
    path = save("a,b,y\n250.1,7,1.1\n250.10,7.0,1.10\n007,8,2\n7,NA,2\n")
    data = training_data(path, "y", categorical_features=["a", "b", "y"])
    assert [column.levels for column in data.table.schema.columns] == [("007", "250.1", "250.10", "7"), (7, 8)]
    assert data.y.tolist() == ["1.1", "1.10", "2", "2"]
    assert_array_equal(rows(prediction_data(path, data.table.schema)), rows(data.table))


def test_a_saved_model_remembers_how_numbers_and_dates_were_spelled(save, tmp_path):
    path = save("a;day;y\n1.200,5;2024-25-01;1\n7,25;2024-26-01;2\n")
    data = training_data(path, "y", decimal=",", thousands=".", date_format="%Y-%d-%m")
    RandomForestClassifier(1).fit(data.table, data.y).save(tmp_path / "model.gf")
    schema, third_of_february = load(tmp_path / "model.gf").schema_, pd.Timestamp("2024-02-03").timestamp()

    path = save("a;day;y\n1.200;2024-03-02;1\n")
    assert rows(prediction_data(path, schema)).tolist() == [[1200, third_of_february]]
    assert rows(evaluation_data(path, schema, "y").table).tolist() == [[1200, third_of_february]]
    assert rows(prediction_data(path, schema, decimal=".")).tolist() == [[1.2, third_of_february]]
    path = save("a;day\n1.5;2024-03-02\n")
    assert refusal(prediction_data, path, schema).cures[0].options == {"decimal": "."}


def test_a_number_that_fits_the_date_format_stays_a_number(save):
    schema = training_data(save("a,day,y\n5,20240203,1\n"), "y", date_format="%Y%m%d").table.schema
    assert rows(prediction_data(save("a,day\n20240203,19700102\n"), schema)).tolist() == [[20240203, 86400]]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("first", [2**53, -(2**63), 2**64 - 3])
def test_long_integer_labels_stay_apart(save, kind, first):
    labels = [first, first + 1, first + 2]
    frame = pd.DataFrame({"a": [1, 2, 3], "y": list(map(Decimal, labels))})
    path = save(getattr(frame, f"to_{kind}")(index=False), f"data.{kind}")
    model = RandomForestClassifier(1, bootstrap=False).fit(path, "y")
    assert (model.predict(path).tolist(), model.score(path, "y")) == (labels, 1.0)


def test_labels_past_64_bits_are_refused_only_if_they_would_merge(save):
    assert training_data(save("a,y\n1,1e30\n2,3\n"), "y").y.tolist() == [1e30, 3.0]
    path = save(f"a,y\n1,{10**30}\n2,{10**30 + 1}\n")
    [cure] = refusal(training_data, path, "y").cures
    assert training_data(path, "y", **cure.options).y.tolist() == [str(10**30), str(10**30 + 1)]
