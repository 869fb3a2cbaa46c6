"""A file gives the table that the same data frame gives, or an error whose advice works."""

import gzip
import os
import time
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier, load
from gpuforest.files import FileError, counts, delimited, evaluation_data, prediction_data, scan, training_data
from gpuforest.files import table as file_table
from gpuforest.files.layout import MAX_COLUMNS
from gpuforest.tables import MAX_LEVELS, prediction_table, training_table

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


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
    "index of two levels": FRAME.set_index([FRAME.index // 4, FRAME.index % 4]).to_csv(),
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
    "trailing separator in some rows": HEADER + "\n" + BODY.replace("\n", ",\n", 30),
    "spaces": FRAME.to_csv(index=False, sep=" ", na_rep="?"),
    "row names of R": FRAME.set_axis(FRAME.index.astype(str)).to_csv(sep="\t", index_label=False, quoting=2),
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
    "backslashes": (FRAME.to_csv(index=False, doublequote=False, escapechar="\\"), "backslash"),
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
        ("a,y\n\n", "no row with a value"),
        ("a,y", "no row with a value"),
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
    monkeypatch.setattr(scan, "batch_rows", lambda n_columns: 11)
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


def test_parquet_text_is_read_as_a_frame_s_is_but_a_target_is_asked_about(save):
    path = save(FRAME.astype({"count": str, "day": str, "ok": str}).to_parquet(), "data.parquet")
    assert_reads_as(training_data(path, "label"), FRAME)
    parse, keep = (cure.options for cure in refusal(training_data, path, "count").cures)
    assert training_data(path, "count", **parse).y.tolist() == FRAME["count"].tolist()
    assert training_data(path, "count", **keep).y.tolist() == FRAME["count"].astype(str).tolist()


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
    beside = table.chunks_beside(table.scan.find(["code"]), 2)
    assert [cells.to_pylist() for _, [cells] in beside] == [["007", "7"], ["NA"]]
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


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("change", ["longer", "shorter", "reordered", "deleted"])
def test_a_file_that_changes_between_passes_is_refused(save, change, suffix):
    def write(frame, name):
        return save(getattr(frame, f"to_{suffix}")(index=False), name)

    path = write(FRAME, f"data.{suffix}")
    data, before = training_data(path, "label"), path.stat()
    table = prediction_data(path, data.table.schema)
    other = {"longer": pd.concat([FRAME] * 2), "shorter": FRAME[:0]}.get(change, FRAME[::-1])
    os.replace(write(other, "next"), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    if change == "deleted":
        path.unlink()
    assert "changed" in str(refusal(rows, table))
    assert "changed" in str(refusal(rows, data.table))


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


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([5], "duration[s]"), pa.array([500], "duration[ms]"), [5, 0.5]),
        (pa.array([5], "int8"), pa.array([0.5]), [5, 0.5]),
        (pa.array([None]), pa.array([3]), [np.nan, 3]),
        (pa.array([4]), pa.array(["3"]), [4, 3]),
        (pa.array(["b"]).dictionary_encode(), pa.array(["a"]), [1, 0]),
        (pa.array([4]), pa.array([3], "date32"), None),
    ],
)
def test_parquet_files_that_store_a_column_differently(tmp_path, first, second, expected):
    for name, cells in {"1.parquet": first, "2.parquet": second}.items():
        pq.write_table(pa.table({"a": cells, "y": [1]}), tmp_path / name)
    if expected is None:
        assert "Save it as one type" in str(refusal(training_data, tmp_path, "y"))
    else:
        assert_array_equal(rows(training_data(tmp_path, "y").table).ravel(), expected)


@pytest.mark.parametrize("n_plain", [0, 30_000])
def test_windows_text_is_read_with_the_encoding_that_is_recommended(save, n_plain):
    path = save(("a,y\n" + "plain,1\n" * n_plain + "5 € \u2019,1\n").encode("cp1252"))
    for options in (refusal(training_data, path, "y").cures[0].options, {"encoding": "latin-1"}):
        assert "5 € \u2019" in training_data(path, "y", **options).table.schema.columns[0].levels
    error = refusal(training_data, save(b"a,y\n\x81,1\n"), "y", encoding="cp1252")
    assert [cure.options for cure in error.cures] == [{"encoding": "utf-16"}]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_number_that_means_no_value_is_matched_by_value(save, kind):
    frame = pd.DataFrame({"a": [1, -999, 3], "b": [0.5, -999, 1], "c": np.float32([-99.9, 2, 3]), "y": [0, 1, -999]})
    path = save(getattr(frame, f"to_{kind}")(index=False), f"data.{kind}")
    data = training_data(path, "y", missing=["-999", "-99.9", "unknown"])
    assert_array_equal(rows(data.table), [[1, 0.5, np.nan], [np.nan, np.nan, 2]])
    assert (data.y.tolist(), data.n_skipped) == ([0, 1], 1)


@pytest.mark.parametrize("cell", ["2024-01-05 to 2024-02-01", "2024-13-45"])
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


@pytest.mark.parametrize("column", ["a", "b", "y"])
@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize(("later", "distance"), [('12"', 1), ('"spare', 50), ("plain", 50)])
def test_stray_quotes_lose_no_rows(save, column, separator, later, distance):
    frame = pd.DataFrame({name: np.arange(300).astype(str) for name in "aby"})
    frame[column] = "nut"
    frame.loc[[200, 200 + distance], column] = ['"long', later]
    path = save("".join(separator.join(row) + "\n" for row in [list(frame), *frame.to_numpy()]))
    error = refusal(training_data, path, "y", drop=["a"])
    assert "quote" in error.problem
    assert len(training_data(path, "y", drop=["a"], **error.cures[0].options).y) == 300


def test_cells_of_several_lines_are_read(save):
    frame = FRAME.assign(city=np.resize(["1 High St, Flat 2\nLeeds, UK", "a\n\nb", "C:\\"], len(FRAME)))
    assert_reads_as(
        training_data(save(frame[["count", "city", "label"]].to_csv(index=False)), "label"), frame.iloc[:, [2, 0, 5]]
    )
    path = save('note,y\n"so,well\nthen,fine",good\nplain,bad\n')
    assert training_data(path, "y", **refusal(training_data, path, "y").cures[-1].options).y.tolist() == ["good", "bad"]


@pytest.mark.parametrize("note", ["Dear Bob,\nthanks", "Flat 1, High St\nLeeds, UK", "so, well\n" * 9 + "fine"])
@pytest.mark.parametrize("labels", [[0, 1], ["ham", "spam"]])
@pytest.mark.parametrize("names", [["note", "y"], ["y", "note"], ["name", "note", "y"]])
def test_prose_with_commas_is_not_taken_for_swallowed_rows(save, note, labels, names):
    frame = pd.DataFrame({"name": ["Ann", "Bo"] * 9, "note": [note, "plain"] * 9, "y": labels * 9})[names]
    assert_reads_as(training_data(save(frame.to_csv(index=False)), "y"), frame, "y")


@pytest.mark.parametrize("separator", [",", ", "])
@pytest.mark.parametrize("column", [0, 1, 2])
def test_stray_quotes_among_words_lose_no_rows(save, separator, column):
    lines = [["a", "b", "y"], *([word, "nut", word] for word in ["red", "blue"] * 20)]
    lines[20][column], lines[21][column] = '"long', 'hose 12"'
    assert "quote" in refusal(training_data, save("\n".join(map(separator.join, lines))), "y").problem


@pytest.mark.parametrize("damage", ["cut.csv.zst", "cut.csv.gz", "altered.csv.gz"])
def test_damaged_archives_are_refused_by_name(save, damage):
    text = b"a,y\n" + b"".join(b"%d,1\n" % n for n in np.random.default_rng(0).integers(10**4, 10**5, 60_000))
    packed = pa.compress(text, "zstd", True) if damage.endswith("zst") else gzip.compress(text, 0)
    path = save(packed[: len(packed) * 3 // 4] if "cut" in damage else packed[:-19] + b"0" + packed[-18:], damage)
    assert damage in str(refusal(training_data, path, "y"))
    assert damage in str(refusal(prediction_data, path, training_table(pd.DataFrame({"a": [1]})).schema))


def test_a_long_row_is_read_or_called_long(save):
    assert len(training_data(save("a,y\n" + "q" * 5 * 10**6 + ",1\nr,2\n"), "y").y) == 2
    assert "too long" in str(refusal(training_data, save("a,y\n" + "r,2\n" * 20_000 + "q" * 10**7 + ",1\n"), "y"))


@pytest.mark.parametrize("separator", [",", " "])
def test_a_header_that_savetxt_wrote(tmp_path, separator):
    frame = FRAME[["price", "count"]]
    np.savetxt(tmp_path / "a.txt", frame, delimiter=separator, header="a note\n" + separator.join(frame))
    assert_reads_as(training_data(tmp_path / "a.txt", "count"), frame, "count")


def test_parts_must_all_have_a_header_but_may_differ_in_unused_columns(save, tmp_path):
    save(FRAME[:20].to_csv(index=False), "1.csv"), save(FRAME[20:].to_csv(index=False, header=False), "2.csv")
    assert "has a header" in str(refusal(training_data, tmp_path, "label"))
    save(FRAME[20:].assign(new=1).to_csv(index=False), "2.csv")
    data = training_data(tmp_path, "label", **refusal(training_data, tmp_path, "label").cures[0].options)
    assert_reads_as(data, FRAME)
    assert_array_equal(rows(prediction_data(tmp_path, data.table.schema)), rows(data.table))


@pytest.mark.parametrize("name", [None, "__null_dask_index__", "customer"])
def test_a_stored_index_is_no_feature(save, name):
    frame = FRAME.set_axis(pd.Index(np.arange(len(FRAME)) ** 2, name=name))
    assert_reads_as(training_data(save(frame.to_parquet(), "a.parquet"), "label"), frame)
    for arrow in (pa.table, pa.record_batch):
        assert training_table(arrow(frame.drop(columns="label"))).schema.names == list(X)


@pytest.mark.parametrize("name", [None, "__null_dask_index__"])
def test_an_unnamed_index_that_polars_has_read_is_no_feature(save, name):
    path = save(X.set_axis(pd.Index(np.arange(len(X)) ** 2, name=name)).to_parquet(), "a.parquet")
    assert training_table(pytest.importorskip("polars").read_parquet(path)).schema.names == list(X)


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_tables_with_a_log_of_their_files_are_refused(save, tmp_path, log):
    path, _ = save(FRAME.to_parquet(), "t/data/k=1/a.parquet"), save("{}", f"t/{log}")
    for location in ("", "t", "t/data/k=1", "t/**/*.parquet"):
        assert "deleted rows" in str(refusal(training_data, tmp_path / location, "label"))
    assert_reads_as(training_data(path, "label"), FRAME)


def test_linked_folders_are_read_once(save, tmp_path):
    save(FRAME[:20].to_csv(), "t/year=2023/a.csv"), save(FRAME[20:].to_csv(), "archive/a.csv")
    for link, target in {"year=2024": "../archive", "latest": "year=2023", "year=2023/up": "../.."}.items():
        (tmp_path / "t" / link).symlink_to(target)
    assert_reads_as(training_data(tmp_path / "t", "label"), FRAME.assign(year=[2023] * 20 + [2024] * 20))
    (tmp_path / "t/year=2025").symlink_to("unmounted")
    assert "year=2025" in str(refusal(training_data, tmp_path / "t", "label"))


def test_a_link_to_a_file_does_not_repeat_its_rows(save, tmp_path):
    save(CSV, "t/march.csv")
    (tmp_path / "t/latest.csv").symlink_to("march.csv")
    for location in ("t", "t/*.csv"):
        assert_reads_as(training_data(tmp_path / location, "label"), FRAME)


@pytest.mark.parametrize("pattern", ["*", "**/*.csv", "_temporary/*.csv", "_t*/*"])
def test_a_glob_takes_unfinished_parts_only_if_it_names_them(save, tmp_path, pattern):
    save(CSV, "t/a.csv"), save(CSV, "t/_temporary/a.csv"), save("", "t/_SUCCESS")
    assert_reads_as(training_data(tmp_path / "t" / pattern, "label"), FRAME)


def test_json_in_a_cell_is_not_taken_for_escaped_quotes(save):
    frame = FRAME.assign(city=np.resize(['{"size": "12\\" pipe"}', "{}"], len(FRAME)))
    assert_reads_as(training_data(save(frame.to_csv(index=False)), "label"), frame)


@pytest.mark.parametrize("cell", ['a "big" one', 'a "big"', 'hose 12"', 'hose 12", red'])
@pytest.mark.parametrize("line", ["{},1", "1,{}"])
def test_quotes_escaped_with_a_backslash_are_asked_about(save, cell, line):
    cells = ['"' + cell.replace('"', '\\"') + '"', '"nut"'] * 9
    path = save("\n".join(map(line.format, ["a", *cells])).replace("1", "y", 1))
    data = training_data(path, "y", **refusal(training_data, path, "y").cures[0].options)
    assert (len(data.y), data.table.schema.columns[0].levels) == (18, (cell, "nut"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_folder_names_add_columns_and_replace_none(save, tmp_path, suffix):
    frame = pd.DataFrame({"t": [0.5, 1.5, 2.5], "y": [1, 2, 3], "T": [1, 10, None], "zone": ["a/b", "c", "c"]})
    for i, value in enumerate(["01", "10", "__HIVE_DEFAULT_PARTITION__"]):
        part = frame[i : i + 1][["t", "y"][:: (-1) ** i]]
        folder = f"t=9/all/T={value}/zone={frame.zone[i].replace('/', '%2F')}"
        save(getattr(part, f"to_{suffix}")(index=False), f"{folder}/a.{suffix}")
    for listed in ("from_dtype", ["T"]):
        assert_reads_as(training_data(tmp_path / "t=9/all", "y", categorical_features=listed), frame, "y", listed)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_names_that_differ_in_case_are_different_columns(save, tmp_path, suffix):
    frame = pd.DataFrame({"t": [1, 2], "T": [30, 40], "y": [0, 1]})
    for i, part in enumerate([frame[:1], frame[1:][["T", "t", "y"]]]):
        save(getattr(part, f"to_{suffix}")(index=False), f"parts/{i}.{suffix}")
    assert_reads_as(data := training_data(tmp_path / "parts", "y"), frame, "y")
    path = save(getattr(frame[["T", "y"]], f"to_{suffix}")(index=False), f"new.{suffix}")
    assert "no column 't'" in str(refusal(prediction_data, path, data.table.schema))


@pytest.mark.parametrize("listed", ["from_dtype", ["count"], None])
def test_parquet_keeps_categorical_types(save, listed):
    sizes = pd.Categorical(np.resize(["S", "XL", "M"], len(FRAME)), ["S", "M", "L", "XL"], ordered=True)
    frame = FRAME[["count", "label"]].assign(shop=pd.Categorical(FRAME["count"] % 5), size=sizes)
    frame = frame if listed else frame.drop(columns="size")
    path = save(frame.to_parquet(row_group_size=7), "a.parquet")
    assert_reads_as(training_data(path, "label", categorical_features=listed), frame, categorical=listed)
    also = training_data(path, "label", also_categorical=["count"]).table.schema
    assert [column.kind for column in also.columns[:2]] == ["category"] * 2


def test_what_shows_only_in_a_later_block(save, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)
    assert_reads_as(
        training_data(save(CSV.replace("\n", "\n\n,,,,,\n") + " \n" + BODY), "label"), pd.concat([FRAME] * 2)
    )
    frame = pd.DataFrame({"ticket": [*map(str, range(60)), *(f"PC {n}" for n in range(40))], "label": "a"})
    frame["rare"], frame["day"] = [None] * 99 + ["word"], ["01/02/2024"] * 99 + ["01/13/2024"]
    frame.loc[90, "label"] = "None"
    assert_reads_as(training_data(save(frame.to_csv(index=False)), "label"), frame)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_very_many_values_are_counted_on_disk_for_the_same_levels(save, monkeypatch, suffix):
    monkeypatch.setattr(counts, "_HELD", 1000)
    ids = np.random.default_rng(0).integers(0, 10**6, MAX_LEVELS + 9000)
    frame = pd.DataFrame({"id": ids, "name": [f"n{n}" for n in ids], "y": 1})
    data = training_data(save(getattr(frame, f"to_{suffix}")(index=False), f"a.{suffix}"), "y", also_categorical=["id"])
    expected = training_table(frame[["id", "name"]], ["id"])
    assert data.table.schema == expected.schema
    assert_array_equal(rows(data.table, 30_000), rows(expected, 30_000))


def test_a_text_file_is_parsed_twice(save, monkeypatch):
    passes, read_text = [], scan.read_text
    monkeypatch.setattr(scan, "read_text", lambda *arguments: passes.append(1) or read_text(*arguments))
    model = RandomForestClassifier(2).fit(path := save(CSV), "label")
    assert len(passes) == 2
    model.predict(path), model.score(path, "label")
    assert len(passes) == 6


def test_time_grows_in_proportion_to_the_columns_up_to_a_limit(save):
    def seconds(n_columns):
        path = save(",".join(f"c{j}" for j in range(n_columns)) + "\n" + (",".join(["1.5"] * n_columns) + "\n") * 20)
        start = time.process_time()
        if n_columns > MAX_COLUMNS:
            assert f"over {MAX_COLUMNS:,} columns" in str(refusal(training_data, path, "c0"))
        else:
            assert rows(training_data(path, "c0").table, 20).shape == (20, n_columns - 1)
        return time.process_time() - start

    narrow, wide = seconds(500), seconds(5000)
    assert wide < 25 * narrow
    assert seconds(MAX_COLUMNS + 1) < wide
