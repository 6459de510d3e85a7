"""Files as agencies, loggers and APIs publish them."""

import bz2
import io
import json
import lzma
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import pytest

from streamer.errors import ConfigurationError
from streamer.formats import delimited, json_files, lines
from streamer.formats.files import read_file
from streamer.formats.layout import Layout
from streamer.settings import Settings
from tests.formats.support import decode, layout_of, read, reasons, rows
from tests.support import wait_for

CLEAN = "key,time,x,y\na,2024-03-10 18:00,1234.5,2\nb,2024-03-13 06:30,-0.25,\n"
ROWS = [("a", 1710093600000, [1234.5], 2), ("b", 1710311400000, [-0.25], None)]
RECORDS = [{"key": key, "time": time, "x": x, "y": y, "note": '"}{['} for key, time, (x,), y in ROWS]


@pytest.fixture(params=[1 << 16, 7], ids=["at once", "in dribs"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", request.param)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    """The least that makes an .xlsx file. A datetime is stored as Excel stores it: days, with a format."""

    def cell(value, place):
        if isinstance(value, datetime):
            return (
                f'<c r="{place}" s="1"><v>{(value - datetime(1899, 12, 30)).total_seconds() / 86400}</v></c>'
            )
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f'<c r="{place}"><v>{value}</v></c>'

    def sheet(table):
        cells = (
            "".join(cell(v, f"{'ABCDE'[c]}{r}") for c, v in enumerate(row)) for r, row in enumerate(table, 1)
        )
        body = "".join(f'<row r="{number}">{row}</row>' for number, row in enumerate(cells, 1))
        return f"<worksheet><sheetData>{body}</sheetData></worksheet>"

    space = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(
        f'<sheet name="{name}" sheetId="{n}" r:id="{name}"/>' for n, name in enumerate(sheets, 1)
    )
    links = "".join(
        f'<Relationship Id="{n}" Type="{space}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets
    )
    main = f'<Relationship Id="main" Type="{space}/officeDocument" Target="xl/workbook.xml"/>'
    formats = '<xf numFmtId="0"/><xf numFmtId="22"/>'
    return zipped(
        {
            "_rels/.rels": f"<Relationships>{main}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns:r="{space}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            "xl/styles.xml": f"<styleSheet><cellXfs>{formats}</cellXfs></styleSheet>",
            **{f"xl/worksheets/{name}.xml": sheet(table) for name, table in sheets.items()},
        }
    )


SHEET = [
    [],
    [None, "key", "time", "x", "y"],
    [None, "a", datetime(2024, 3, 10, 18), 1234.5, 2],
    [None, "b", datetime(2024, 3, 13, 6, 30), "-0.25"],
]
SAME_AS_CLEAN = {
    "data.zip": zipped({"hourly.csv": CLEAN, "README.txt": "hello", "__MACOSX/._hourly.csv": ""}),
    "json.zip": zipped({"folder/hourly.json": json.dumps(RECORDS, indent=2)}),
    "data.csv.bz2": bz2.compress(CLEAN.encode()),
    "data.xz": lzma.compress(CLEAN.encode()),
    "data.xlsx": workbook(notes=[["Made on Monday"]], data=SHEET),
    "indented.json": json.dumps(RECORDS, indent=2),
    "unindented": json.dumps(RECORDS, indent=0),
    "one after another.json": "".join(json.dumps(record, indent="\t") for record in RECORDS),
    "a record a line.json": "[" + ",\n".join(map(json.dumps, RECORDS)) + ",\n]",
    "titled.dat": "Logger rate=10\n" + CLEAN,
    "joined.csv": CLEAN.replace("\nb,", "\nkey,time,x,y\nb,"),
    "reordered.csv": CLEAN[: CLEAN.index("b,")]
    + "\n#datatype,a,b,c\nX,other,Y,key,time\n-0.25,9,,b,1710311400\n",
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_each_kind_of_file_reads_as_a_clean_one(tmp_path, name):
    batches = read(tmp_path, SAME_AS_CLEAN[name], name)
    assert (rows(*batches), reasons(*batches)) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "holds 2 files"),
        (workbook(march=SHEET, april=SHEET), "input.sheet"),
        (workbook(march=[["raw"], [1]]), "no column 'x'"),
        ("air,sensor=a x=53.2,y=28.6 1741824000000000000\n", "line protocol"),
        ("<?xml version='1.0'?>\n<x>1</x>\n", "XML"),
        (b"Obj\x01\x04", "Avro"),
        (b"\x89HDF\r\n", "NetCDF"),
        ("03/13/25|00:00|9900|28.76\n", "no header.*input.columns"),
        ("x,x,y\n1,2,3\n", '"x#1"'),
    ],
    ids=lambda value: value if len(value) < 25 and isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_by_its_kind(tmp_path, content, words):
    with pytest.raises(ConfigurationError, match=words):
        read(tmp_path, content, "data")


def test_a_sheet_can_be_chosen_and_a_reject_gives_its_row(tmp_path):
    batches = read(tmp_path, workbook(march=SHEET, april=[*SHEET, [None, "a", None, "n/a"]]), sheet="april")
    assert (rows(*batches), reasons(*batches)) == (ROWS, [(5, "missing_feature")])


def test_a_bad_record_in_an_indented_array_is_rejected_with_its_line(tmp_path, any_blocks):
    batches = read(
        tmp_path, '[\n {\n  "x": 1\n },\n 7,\n {\n  "x": NaN\n }, {"x": 2},\n {\n  "x":', "data.json"
    )
    assert [x for _, _, x, _ in rows(*batches)] == [[1], [2]]
    assert reasons(*batches) == [(5, "not_a_record"), (6, "bad_number"), (9, "bad_json")]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_apis_response_may_be_larger_than_a_message(tmp_path, indent):
    text = json.dumps({"meta": {"page": 1}, "results": RECORDS * 8000}, indent=indent)
    assert rows(*read(tmp_path, text, "data.json", records="results")) == ROWS * 8000


def test_a_json_object_that_never_ends_is_refused_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(ConfigurationError, match=r"line 2: .*never closed"):
        read(tmp_path, '[\n{\n"x": [\n' + "1,\n" * 1000, "data.json")


def test_a_file_without_a_header_has_its_columns_named(tmp_path, any_blocks):
    body = CLEAN.partition("\n")[2]
    for text in (body, body.replace(",", "|").replace("\n", "|Agency, Inc.\n"), CLEAN):
        batches = read(tmp_path, text, columns=["key", "time", "x", "y"])
        assert (rows(*batches), reasons(*batches)) == (ROWS, [])
    with pytest.raises(ConfigurationError, match="columns does not have 'x'"):
        read(tmp_path, body, columns=["key", "time", "raw"])


def test_a_later_header_is_followed_in_a_large_file_too(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(delimited, "_CHARACTERS_BEFORE_ARROW", 0)
    text = "key,x,y\n" + "x,1,2\n" * 3000 + "key,y,x\n" + "y,2,1\n" * 3000 + "key,x,z\n" + "x,1,9\n"
    assert [row[2:] for row in rows(*read(tmp_path, text))] == [([1], 2)] * 6000 + [([1], None)]
    assert "line 6003: a new header has no column 'y'" in caplog.text


def test_a_row_of_units_is_not_taken_for_a_new_header(tmp_path):
    batches = read(tmp_path, CLEAN.replace("x,y\n", "x,y\nkey,time,mV,ppb\n"))
    assert (rows(*batches), reasons(*batches)) == (ROWS, [(2, "bad_number")])


def test_a_repeated_name_means_the_column_after_the_target_or_the_one_that_is_numbered(tmp_path):
    text = "x,o3,status,no2,status\n1,10,R,20,P\n2,11,P,21,R\n"
    for target, where, y in [("o3", "status", 10), ("no2", "status", 21), ("no2", "status#1", 20)]:
        assert [row[3] for row in rows(*read(tmp_path, text, target=target, where={where: "R"}))] == [y]
    with pytest.raises(ConfigurationError, match="status#2"):
        read(tmp_path, "x,status,o3,status,no2\n1,R,10,P,20\n", target="o3", where={"status": "R"})


def test_where_takes_several_values():
    decoded = decode(*({"x": 1, "ok": ok} for ok in (1, "2.0", -1, "yes", None)), where={"ok": [1, 2, "yes"]})
    assert (decoded.readings.origin.tolist(), decoded.skipped) == ([0, 1, 3], 2)


def test_a_path_selects_an_element_by_a_members_value_and_a_shifting_position_is_refused(tmp_path):
    pm, rh = {"type": "P2.5", "value": "7.5"}, {"type": "rh", "value": 60}
    text = "".join(
        json.dumps({"list": each}) + "\n" for each in ([pm, rh], [pm, rh], [pm, rh], [rh], [rh, pm])
    )
    batches = read(tmp_path, text, "data.jsonl", features=["list[type=P2.5].value", 'list[type="rh"].value'])
    assert [x for _, _, x, _ in rows(*batches)] == [[7.5, 60]] * 4
    assert reasons(*batches) == [(4, "missing_feature")]
    with pytest.raises(ConfigurationError, match=r"list\[type=P2.5\].value"):
        read(tmp_path, text, "data.jsonl", features=["list[0].value"])


@pytest.mark.parametrize(
    ("parts", "options", "utc"),
    [
        (["13-03-2025", "24:00"], {"time_format": "%d-%m-%Y %H:%M"}, (2025, 3, 14)),
        (["2025-12-31", 24], {"time_format": "%Y-%m-%d %H"}, (2026, 1, 1)),
        (["2025 3", 24], {"time_format": "%Y %m %d"}, (2025, 3, 24)),
        (["2024-11-03 01:00", "EDT"], {}, (2024, 11, 3, 5)),
        (["2024-11-03 01:00", "EST"], {"timezone": "America/New_York"}, (2024, 11, 3, 6)),
        (["11/03/24 1:00 AM", "EST"], {"time_format": "%m/%d/%y %I:%M %p %Z"}, (2024, 11, 3, 6)),
        (["2024-07-01 12:00", "CST"], {"timezone": "America/Chicago"}, (2024, 7, 1, 18)),
        (["2024-07-01 12:00", "CST"], {"timezone": "Asia/Shanghai"}, (2024, 7, 1, 4)),
        (["2024-07-01 12:00:00 +0530", "IST"], {}, (2024, 7, 1, 6, 30)),
    ],
)
def test_the_end_of_a_day_and_the_names_of_zones_are_understood(parts, options, utc):
    decoded = decode({"x": 1, "a": parts[0], "b": parts[1]}, time=["a", "b"], **options)
    assert decoded.readings.time.tolist() == [datetime(*utc, tzinfo=UTC).timestamp() * 1000]


@pytest.mark.parametrize(
    ("time", "doubt", "cure", "words"),
    [
        ("2024-03-10 24:00", {}, {"stamp": "end"}, "reference.stamp"),
        (
            "2024-03-10 18:00",
            {"timezone": "Europe/Rome"},
            {"input": {"timezone": "UTC"}},
            "reference.input.timezone",
        ),
    ],
)
def test_a_reference_time_that_casts_doubt_on_all_of_them_stops_a_file(tmp_path, time, doubt, cure, words):
    unsettled, settled = (
        Layout.of_references(Settings(name="t", input=doubt, reference=each)) for each in ({}, cure)
    )
    text = f"time,y\n2024-03-10T17:00:00Z,1\n{time},2\n"
    with pytest.raises(ConfigurationError, match=f"line 3: .*{words}"):
        read(tmp_path, text, layout=unsettled)
    assert len(rows(*read(tmp_path, text, layout=settled))) == 2
    decoded = decode({"time": time, "y": 1}, {"time": 1710093600, "y": 1}, layout=unsettled)
    assert reasons(decoded) == [(0, "bad_time")] and words in decoded.rejects[0].detail


def test_a_pipe_that_begins_with_chatter_says_so_and_goes_on(tmp_path, caplog):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(
            next, (batch for batch in read_file(tmp_path / "pipe", layout_of()) if batch.readings)
        )
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(b"online\n")
            wait_for(lambda: "line 1 is neither JSON nor a header" in caplog.text)
            pipe.write(b'{"x": 5}\n')
            assert first.result(60).readings.x.tolist() == [[5]]
