import gzip
import os
import pty
import subprocess
import sys
import termios
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.errors import ConfigurationError, StreamerError
from streamer.formats import lines
from streamer.formats.files import read_file
from streamer.formats.layout import MAX_MESSAGE_BYTES, Layout
from streamer.settings import Settings
from tests.formats.support import layout_of, read, reasons, rows
from tests.support import ROOT

CLEAN = "key,time,x,y\na,2024-03-10 18:00,1234.5,2\nb,2024-03-13 06:30,-0.25,\n"
ROWS = [("a", 1710093600000, [1234.5], 2), ("b", 1710311400000, [-0.25], None)]

SAME_AS_CLEAN = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "titles": 'Export of "x\nx against y\nColumns: key, x, y\n,,,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "case and padding": CLEAN.replace("key,time,x,y", "KEY,Time,X,y").replace(",", " , "),
    "commented header": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators on rows only": CLEAN.replace("\n", ",\n").replace("x,y,", "x,y"),
    "a word for no value": CLEAN.replace(",\n", ",N/A\n"),
    "day first": CLEAN.replace("2024-03-10", "10/03/2024").replace("2024-03-13", "13/03/2024"),
    "month first": CLEAN.replace("2024-03-10", "3/10/24").replace("2024-03-13", "3/13/24"),
    "compact": CLEAN.replace("2024-03-10 18:00", "202403101800").replace("2024-03-13 06:30", "202403130630"),
    "line breaks in a note": CLEAN.replace("y\n", "y,note\n").replace("2\n", '2,"a\n\nb, c"\n')[:-1] + ",\n",
    "spaces": "key  time  x  y\n a 1710093600 1234.5  2 \n b 1710311400  -0.25 NA\n",
}


@pytest.fixture(params=[1 << 16, 7], ids=["at once", "in dribs"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, any_blocks, variant):
    batches = read(tmp_path, SAME_AS_CLEAN[variant])
    assert (rows(*batches), reasons(*batches)) == (ROWS, [])


def test_a_compressed_file_and_a_named_encoding_are_read(tmp_path):
    assert rows(*read(tmp_path, gzip.compress(CLEAN.encode()), "data.csv.gz")) == ROWS
    assert rows(*read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS
    with pytest.raises(StreamerError, match="cannot read"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-9], "data.csv.gz")


def test_a_file_needs_no_key_time_or_target(tmp_path, caplog):
    assert rows(*read(tmp_path, "x\n1,5\n")) == [("default", None, [1.5], None)]
    assert "input.target" in caplog.text
    assert rows(*read(tmp_path, "")) == rows(*read(tmp_path, "x,y\n")) == []


def test_columns_that_differ_only_in_case_stay_apart(tmp_path):
    assert rows(*read(tmp_path, "X,Y\n1,2\n", features=["X", "Y"])) == [("default", None, [1, 2], None)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"a,1", "bad_row"),
        (b"a,1,2,3", "bad_row"),
        (b'a,"1,2', "bad_row"),
        (b'a,1,"2', "bad_row"),
        (b"a,\xff,2", "bad_number"),
        (b"\xff,1,2", "bad_key"),
        (b"\0\0\0a,1\0,2", "bad_number"),
        (b",1,2", "no_key"),
        pytest.param(b"a,1," + b"2" * 3 * MAX_MESSAGE_BYTES, "too_large", id="long"),
    ],
)
def test_a_bad_row_is_rejected_with_its_line_and_its_neighbours_live(tmp_path, line, reason):
    batches = read(tmp_path, b'Title\n\nkey,x,y\n"a\nb",1,2\n\n%s\na,3,4\n%s\n"a",5,6\n' % (line, line))
    assert reasons(*batches) == [(7, reason), (9, reason)]
    assert [x for _, _, x, _ in rows(*batches)] == [[1], [3], [5]]


def test_a_row_of_totals_is_not_learned(tmp_path):
    batches = read(tmp_path, CLEAN + "Total,,1234.25,2\n")
    assert (rows(*batches), reasons(*batches)) == (ROWS, [(4, "bad_row")])
    assert rows(*read(tmp_path, "key,x\ntotal,1\n")) == [("total", None, [1], None)]


def test_json_lines_are_rejected_with_their_lines(tmp_path, any_blocks):
    batches = read(tmp_path, b'\n{"x":\n\n{"x":1}\r\n[{"x":2,"key":"a"},{}]\n\xff\n', "data")
    assert reasons(*batches) == [(2, "bad_json"), (5, "missing_feature"), (6, "bad_json")]
    assert rows(*batches) == [("default", None, [1], None), ("a", None, [2], None)]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("Title\nraw,y\n1,2\n", {}, r"no column 'x' \(input.features\); the file has 'raw', 'y'"),
        ("x,y\n1,2\n", {"target": "ref"}, r"'ref' \(input.target\)"),
        ("x,y\n1,2\n", {"time": "when", "key": "id"}, r"'id' \(input.key\), 'when' \(input.time\)"),
        ("x,x,y\n1,2,3\n", {}, "more than one column"),
        ("x,y\n1,2\n".encode("utf-16"), {}, "input.encoding"),
        ('{"raw":1}\n' * 3, {}, r"'x' \(input.features\)"),
        ('{"x" 1}\n' * 3, {}, "line 1: .* not JSON records"),
        ("time,x\n01/02/2024,1\n02/02/2024,2\n", {}, "line 2: .* day or the month .*input.time_format"),
        ("time,x\n01/02/2024,1\n", {"time_format": "%Y-%m-%d"}, "line 2: .*input.time_format"),
        ("time,x\n45361.75,1\n", {}, "line 2: .*input.time_unit"),
        ("x;y\n1.234;2\n", {}, "line 2: .*input.decimal"),
        ('x,y\n"1,234",2\n', {}, "line 2: .*input.decimal"),
    ],
)
def test_a_file_that_does_not_fit_is_one_error_before_any_row(tmp_path, any_blocks, content, options, words):
    path = tmp_path / "data"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigurationError, match=words):
        for batch in read_file(path, layout_of(**options)):
            assert not batch.readings and not batch.rejects


def test_a_row_against_the_files_own_conventions_is_rejected(tmp_path):
    batches = read(tmp_path, "time;x\n1/13/2024;1,5\n13/1/2024;2,5\n14/1/2024;3.5\n15/1/2024;4,5\n")
    assert reasons(*batches) == [(2, "bad_time"), (4, "bad_number")]


@pytest.mark.parametrize("variant", ["thousands", "day first", "line breaks in a note", "crlf", "titles"])
def test_rows_read_the_same_after_the_file_has_grown(tmp_path, variant):
    content = SAME_AS_CLEAN[variant]
    counts = set()
    for size in range(len(content) + 1):
        try:
            batches = read(tmp_path, content[:size])
        except ConfigurationError:
            continue
        assert not any(batch.unterminated for batch in batches[:-1])
        finished = rows(*(batch for batch in batches if not batch.unterminated))
        assert finished == ROWS[: len(finished)]
        counts.add(len(finished))
    assert {0, 2} <= counts


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1 << 17)

    def peak(count):
        path = tmp_path / "long.csv"
        path.write_text("key,time,x,y\n" + "sensor,1700000000,1.5,2.5\n" * count)
        tracemalloc.start()
        assert sum(len(batch.readings) for batch in read_file(path, layout_of())) == count
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(40_000)  # loads pyarrow
    assert peak(240_000) < 1.2 * peak(60_000)


def reader_process(path, **options):
    program = (
        "import sys; from streamer.formats.files import read_file\n"
        "from tests.formats.support import layout_of\n"
        "for batch in read_file(sys.argv[1], layout_of()):\n"
        "    for x in batch.readings.x: print(x[0], flush=True)\n"
        "print('pyarrow' in sys.modules)"
    )
    command = [sys.executable, "-c", program, str(path)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **options)


def test_a_pipe_is_read_live_and_a_small_input_does_not_load_pyarrow():
    with reader_process("-", stdin=subprocess.PIPE) as process:
        for text, answer in [("x,y\n1,2\n3", "1.0\n"), (".5,4\n", "3.5\n")]:
            process.stdin.write(text)
            process.stdin.flush()
            assert process.stdout.readline() == answer
        assert process.communicate()[0] == "False\n"


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,2\n")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with reader_process(tmp_path / "data.csv", stderr=terminal) as process:
        process.communicate()
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"data.csv:" in shown and b"%|" in shown


def parquet(tmp_path, columns, **options):
    pq.write_table(pa.table(columns), tmp_path / "data", row_group_size=2)
    return list(read_file(tmp_path / "data", layout_of(**options)))


@pytest.mark.parametrize(
    "time",
    [
        pa.array([1710093600, 1710311400, None]),
        pa.array([1710093600 * 10**9, 1710311400 * 10**9, None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([datetime(2024, 3, 10, 19), datetime(2024, 3, 13, 7, 30), None]),
        pa.array(["2024-03-10 19:00", "2024-03-13 07:30", None]),
    ],
)
def test_parquet_reads_as_csv_does(tmp_path, time):
    keys = pa.array(["a", "b", "c"]).dictionary_encode()
    columns = {"Key": keys, "time": time, "x": [1234.5, -0.25, float("nan")], "y": [Decimal(2), None, None]}
    batches = parquet(tmp_path, columns, timezone="+01:00")
    assert (rows(*batches), reasons(*batches)) == (ROWS, [(3, "missing_feature")])


def test_parquet_takes_paths_dates_and_long_numbers_as_keys(tmp_path):
    moment = datetime(2024, 3, 10, 18, tzinfo=UTC)
    nested = {"device": [{"id": "a"}], "time": [moment], "x": [[1234.5]], "y": [2]}
    assert rows(*parquet(tmp_path, nested, key="device.id", features=["x[0:1]"])) == ROWS[:1]
    flat = {"key": [2**62 + 1], "time": [date(1970, 1, 2)], "x": [1]}
    assert rows(*parquet(tmp_path, flat)) == [(str(2**62 + 1), 86400000, [1], None)]


def test_parquet_that_does_not_fit_or_is_cut_short_is_one_error(tmp_path):
    with pytest.raises(ConfigurationError, match="no column 'x'"):
        parquet(tmp_path, {"raw": [1]})
    with pytest.raises(StreamerError, match="not a whole Parquet file"):
        read(tmp_path, (tmp_path / "data").read_bytes()[:-20], "cut.parquet")


def test_parquet_reads_single_precision_as_it_prints_and_durations_as_seconds(tmp_path):
    y, time = pa.array([0.1, -999.9], pa.float32()), pa.array([5000, 6000], pa.duration("ms"))
    batches = parquet(tmp_path, {"x": [1, 2], "y": y, "time": time}, missing=[-999.9])
    assert rows(*batches) == [("default", 5000, [1], 0.1), ("default", 6000, [2], None)]


def test_a_record_without_the_key_that_its_file_has_is_rejected(tmp_path):
    assert reasons(*parquet(tmp_path, {"key": ["a", None], "x": [1, 2]})) == [(2, "no_key")]
    assert reasons(*read(tmp_path, '{"key":"a","x":1}\n{"x":2}\n', "data.jsonl")) == [(2, "no_key")]


def test_short_dates_that_count_up_at_their_end_are_not_taken_to_end_with_the_year(tmp_path, any_blocks):
    with pytest.raises(ConfigurationError, match="the year may be first"):
        read(tmp_path, "time,x\n24/01/15 10:00,1\n24/01/15 11:00,1\n24/01/16 10:00,1\n")
    assert len(rows(*read(tmp_path, "time,x\n31/12/15 10:00,1\n01/01/16 10:00,1\n"))) == 2
    assert len(rows(*read(tmp_path, "time,x\n15/12/24 10:00,1\n15/01/25 10:00,1\n"))) == 2


def test_a_time_that_names_utc_is_not_read_in_the_configured_zone(tmp_path):
    options = {"time_format": "%Y-%m-%d %H:%M %Z", "timezone": "-05:00"}
    assert rows(*read(tmp_path, "time,x\n1970-01-02 00:00 UTC,1\n", **options))[0][1] == 86_400_000


def test_references_share_the_inputs_missing_codes_and_may_not_outlast_its_readings(tmp_path):
    settings = Settings(name="test", input={"missing": -200}, reference={"input": {"end": "end"}})
    text = "time,end,y\n2024-01-01,2024-01-02,-200\n2024-01-01,2024-01-02,1\n2024-01-02,2024-01-09,2\n"
    (batch,) = read(tmp_path, text, layout=Layout.of_references(settings))
    assert batch.readings.y.tolist() == [1]
    assert "reference.period" in batch.rejects[0].detail
