"""Laws that hold for any input."""

import json
import math
from dataclasses import replace
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamer.errors import StreamerError
from streamer.formats import delimited, lines, shapes
from streamer.formats import messages as parser
from streamer.formats.cells import NumberReader, read_each
from streamer.formats.columns import REASONS
from streamer.formats.decoding import MessageDecoder
from streamer.formats.encode import reject_value
from streamer.formats.files import file_messages, read_file
from streamer.formats.layout import Layout
from streamer.formats.scanner import Shapes, scan
from streamer.settings import Settings
from tests.formats.support import bits, layout_of, reasons

JOIN = Settings(name="test", reference={"site": "a.s", "input": {"end": "x"}})
SEVERAL = Settings(
    name="test",
    input={"derived": {"d": "x * 2 if x < 3 else coalesce(a.x, 0)"}, "kind": "site", "target_std": "s"},
    targets={
        "one": {"features": ["d"], "target": "y"},
        "two": {"features": ["a.x"], "where": {"key": [1, "a"]}},
    },
    output={"keep": ["a.s", "r"]},
)
LAYOUTS = [
    layout_of(),
    layout_of(features=["x[0:2]"], key=["key", "a.s"], missing=[1], timezone="Europe/Rome"),
    layout_of(features=["a.x"], records="r", where={"a.s": "a"}, ranges={"y": [0, 5]}, decimal=","),
    layout_of(time=["time", "a"], time_format="%Y %j", records="a.r"),
    Layout.of_readings(SEVERAL),
    Layout.of_readings(JOIN),
    Layout.of_references(JOIN),
]
DECODERS = {id(layout): MessageDecoder(layout) for layout in LAYOUTS}

WORDS = [
    "a",
    "a/b",
    " b ",
    "",
    "NA",
    "nan",
    "-nan",
    "inf",
    "1",
    "-0",
    "2.5",
    "2,5",
    "1,234",
    "1.234",
    "1e5",
    "+.5",
]
WORDS += [
    "1e999",
    "0x10",
    "1_0",
    "2024",
    "1700000000",
    "2024-03-10T18:00:00.5",
    "2024-03-10 18:00Z",
    "\u00e9",
]
plain = st.sampled_from([0, 1, 2, 2024, 2.5, -0.0, 1700000000123, 1700000000.25, "a", "3"])
scalars = plain | st.sampled_from([*WORDS, None, True, "\ud800", 10**400]) | st.floats() | st.integers()
names = st.sampled_from(["x", "y", "time", "key", "site", "a", "s", "r", "a.x"])
anything = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=5
)
usual = plain | plain | scalars
records = st.fixed_dictionaries(
    {
        "x": usual | st.lists(usual, min_size=2, max_size=2),
        "a": st.fixed_dictionaries({"x": usual, "s": st.sampled_from(["a", "a/b"])}) | usual,
    },
    optional=dict.fromkeys(["y", "time", "key", "site"], usual),
)
arrays = st.lists(records | anything, max_size=3)
envelopes = st.builds(lambda outer, inner: {**outer, "r": inner}, records, arrays)
whole = (records | arrays | envelopes | anything).map(lambda value: json.dumps(value).encode())
cut = st.builds(
    lambda value, at, head: value[:at] if head else value[at:], whole, st.integers(0, 30), st.booleans()
)
values = whole | whole | cut | st.binary(max_size=8)
keys = st.sampled_from([b"k", b"k", b"a\nb", b"", None, b"\xff"])


@settings(max_examples=80)
@given(st.lists(st.tuples(values | st.none(), keys), max_size=6), st.sampled_from([1, 1, 1, 100]))
def test_a_message_decodes_the_same_alone_and_among_any_neighbours(messages, repeats):
    for decoder in DECODERS.values():
        alone = [
            decoder.decode([value], [key], lambda at=at: [at]) for at, (value, key) in enumerate(messages)
        ]
        batch, stamps = messages * repeats, list(range(len(messages))) * repeats
        together = decoder.decode([value for value, _ in batch], [key for _, key in batch], stamps.copy)
        assert bits(together) == bits(*alone * repeats)
        assert together.skipped == repeats * sum(one.skipped for one in alone)
        expected = [
            reject._replace(origin=at) for at, one in enumerate(alone * repeats) for reject in one.rejects
        ]
        assert together.rejects == expected
        assert all(one.readings or one.rejects or one.skipped for one in alone)
        assert np.isfinite(together.readings.x).all() and all(together.readings.keys)
        for reject in together.rejects[:10]:
            value, key = batch[reject.origin]
            assert json.loads(reject_value(reject, "in", 0, 0, key, value))["reason"] in REASONS


def shaped_and_general(layout, batch):
    """The batch decoded with the compiled reader of repeated shapes, and without it."""
    results = []
    for threshold in (0, math.inf):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(parser, "_BYTES_BEFORE_SHAPES", threshold)
            patch.setattr(parser, "_SMALLEST_SHAPED_BATCH", threshold)
            decoded = MessageDecoder(layout).decode(batch, [b"k"] * len(batch), lambda: [0] * len(batch))
        results.append((bits(decoded), decoded.rejects, decoded.skipped, decoded.readings.origin.tolist()))
    return results


USUAL = {"key": "a", "time": 1700000000123, "x": 2.5, "y": 1, "a": {"x": 3, "s": "a"}}
ODD_VALUES = [
    *b"0 -0 -0.0 01 1. .5 +1 - 1e 1e5 1E+5 1e-400 1e999 1.5e3.5 0x1 NaN -Infinity".split(),
    *b"nul null nullx true tru false 18446744073709551616 9007199254740993 0.30000000000000004".split(),
    *rb'"" "a" "3" "a\"b" "\u00e9" "a [] {} [1,2] 1, 1,"x":2 1},{"x":2'.split(),
    *(b"", b" 1", b'"\xff"', b'"\t"', b'"\0"', '"\u00e9"'.encode(), b"1" * 50),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
@pytest.mark.parametrize("form", [b"%b", b" [%b , %b]\n", b'{"key":"b","y":7,"r":[%b,%b]}'])
def test_a_repeated_shape_reads_as_the_general_parser_reads_it_whatever_stands_in_its_gaps(
    layout, form, monkeypatch
):
    merged = Mock(wraps=shapes.merged)
    monkeypatch.setattr(shapes, "merged", merged)
    usual = json.dumps(USUAL).encode()
    gaps = [b'"a",', b"1700000000123,", b"2.5,", b"1,", b"3,"]
    odd = [usual.replace(gap, value + b",", 1) for gap in gaps for value in ODD_VALUES]
    odd += [usual[:size] for size in range(len(usual))] + [usual + end for end in (b" ", b"x", b",", usual)]
    whole = [form % ((usual, record)[-form.count(b"%b") :]) for record in odd]
    ordinary = form % ((usual,) * form.count(b"%b"))
    # A zero byte, or bad JSON in an envelope, sends a whole batch to the general parser.
    valid = [message for message in whole if is_json(message)]
    for batch in (whole, [message for message in whole if b"\0" not in message], valid):
        shaped, general = shaped_and_general(
            layout, [m for each in batch for m in (each, ordinary, ordinary)]
        )
        assert shaped == general
    # The comparison would be empty if everything had gone to the general parser.
    assert merged.called or not layout_suits(layout, form)


def layout_suits(layout, form):
    return (layout.options.records == "r") == (b'"r"' in form) and layout.options.records != "a.r"


def is_json(message):
    try:
        msgspec.json.decode(message)
    except ValueError:
        return False
    return True


@given(st.lists(values | st.none(), min_size=1, max_size=4), st.sampled_from(LAYOUTS))
def test_any_messages_read_the_same_by_their_shapes(batch, layout):
    shaped, general = shaped_and_general(layout, batch * 3 + batch[:1] * 9)
    assert shaped == general


def test_the_compiled_reader_rounds_every_number_as_python_does():
    random = np.random.default_rng(0)
    floats = (random.normal(size=20_000) * 10.0 ** random.integers(-4, 15, 20_000)).tolist()
    texts = [*map(repr, floats), *(f"{number:.18e}" for number in floats[:5000] if abs(number) > 1e-4)]
    texts += [str(whole) for whole in random.integers(2**53, 2**63, 5000)]
    # These lie half way between two floats, or one digit to either side.
    texts += [f"{2**52 + step}.{digits}" for step in range(100) for digits in ("499", "5", "501")]
    text = np.frombuffer("".join(f'{{"x":{each}}}\0' for each in texts).encode(), np.uint8)
    shape = Shapes(np.frombuffer(b'{"x":}', np.uint8), *map(np.array, ([0, 5, 6], [0, -1], [0, 2])))
    (numbers,) = scan(text, len(texts), 1, shape).numbers
    sure = np.isfinite(numbers)
    assert sure.mean() > 0.98
    np.testing.assert_array_equal(numbers[sure], np.array(list(map(float, texts)))[sure])


columns = st.one_of(
    [st.lists(cells, max_size=5) for cells in (scalars, st.floats(), st.integers(), st.sampled_from(WORDS))]
)


@given(columns, st.sampled_from([None, ".", ","]), st.sampled_from([1, 100]))
def test_a_column_of_numbers_reads_as_its_cells_do(cells, decimal, repeats):
    reader = NumberReader("input", decimal)
    assert repr(reader.column(cells * repeats).tolist()) == repr(
        read_each(reader.cell, cells).tolist() * repeats
    )


@given(st.lists(st.floats(-1e50, 1e50) | st.integers(-(10**30), 10**30), min_size=1))
def test_numbers_come_through_as_the_standard_library_reads_them(numbers):
    messages = [json.dumps({"x": number, "y": str(number)}).encode() for number in numbers]
    readings = (
        DECODERS[id(LAYOUTS[0])].decode(messages, [b"k"] * len(numbers), lambda: [0] * len(numbers)).readings
    )
    assert readings.x[:, 0].tolist() == readings.y.tolist() == list(map(float, numbers))


ODD_CELLS = [
    '"',
    '"a"',
    '"1"',
    '"a""b"',
    ' "1"',
    '"1"2',
    'a"b',
    '"a\nb"',
    '"2,5"',
    '""',
    " 1 ",
    "\t2",
    "\udcff",
    "\0",
]
odd_cells = st.sampled_from([*WORDS, *ODD_CELLS, "1.", "1e", "\ufeff1", "nan(1)", "1\xa0", "NULL", " "])
number_cells = st.sampled_from(["1", "-0", "25", "1700000000", ""]) | st.floats(-1e9, 1e9).map(repr)
csv_rows = st.lists(number_cells | number_cells | odd_cells, min_size=4, max_size=4) | st.one_of(
    st.lists(number_cells, min_size=4, max_size=4), st.lists(odd_cells, max_size=5)
)


@st.composite
def csv_files(draw):
    separator = draw(st.sampled_from(",;\t"))
    text = "".join(separator.join(row) + "\n" for row in draw(st.lists(csv_rows, max_size=5)))
    mark = "," if separator == ";" and draw(st.booleans()) else "."
    head = f"key,time,x,y\nk,1,0{mark}5,1\n".replace(",", separator).replace(f"0{separator}5", "0,5")
    return (head + text.replace(".", mark)).encode(errors="surrogateescape"), mark


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def outcome(path, layout):
    batches = list(read_file(path, layout))
    return bits(*batches), reasons(*batches), sum(batch.skipped for batch in batches)


@settings(max_examples=300)
@given(csv_files(), st.integers(1, 60))
def test_csv_reads_the_same_through_pyarrow_and_in_blocks_of_any_size(scratch, file, block_bytes):
    path, layout = scratch / "data.csv", layout_of(decimal=file[1])
    path.write_bytes(file[0])
    expected = outcome(path, layout)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_CHARACTERS_BEFORE_ARROW", 0)
        patch.setattr(delimited, "_SMALLEST_ARROW_BLOCK", 0)
        assert outcome(path, layout) == expected
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        assert outcome(path, layout) == expected


def assert_sent_equals_read(path, layout):
    try:
        batches = list(read_file(path, layout))
    except StreamerError:
        return
    lists = batches and batches[-1].lists
    decoder = MessageDecoder(replace(layout, lists=lists)) if lists else DECODERS[id(layout)]
    sent = [
        decoder.decode(values, keys, ([-1] * len(keys)).copy) for keys, values in file_messages(path, layout)
    ]
    assert bits(*sent) == bits(*batches)
    assert len(reasons(*sent)) == len(reasons(*batches))
    assert not any(batch.skipped for batch in sent)
    assert all(math.isfinite(x) for batch in sent for x in batch.readings.x.flat)


@given(csv_files())
def test_a_worker_decodes_a_sent_csv_file_to_the_same_bits(scratch, file):
    (scratch / "data.csv").write_bytes(file[0])
    assert_sent_equals_read(scratch / "data.csv", LAYOUTS[0])


@given(st.lists(values, max_size=6))
@example(messages=[b'[[], {"x": 0, "a": {"x": 0, "s": "a"}}]'])
def test_a_worker_decodes_sent_json_lines_to_the_same_bits(scratch, messages):
    (scratch / "data.jsonl").write_bytes(b"\n".join(messages))
    for layout in LAYOUTS:
        assert_sent_equals_read(scratch / "data.jsonl", layout)
