import gc
import json
import tracemalloc

import pytest
from pydantic import ValidationError

from streamer.formats.columns import MAX_KEY_BYTES
from streamer.formats.decoding import MessageDecoder
from streamer.formats.layout import MAX_MESSAGE_BYTES, MAX_NESTING, MAX_RECORDS, Layout
from streamer.formats.table import QUOTED_REJECTS
from streamer.settings import Settings
from tests.formats.support import decode, layout_of, reasons, rows

GOOD = {"x": 1.5, "y": 2, "time": 1700000000}
GOOD_ROW = ("k", 1700000000000.0, [1.5], 2.0)


def nested(depth):
    return b'{"x":1,"other":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, "null_value"),
        (b"", "bad_json"),
        (b'{"x": 1', "bad_json"),
        (b'{"x": 1}{"x": 2}', "bad_json"),
        (b'{"x": 1}\n{"x": 2}', "bad_json"),
        (b'{"x": "\xff"}', "bad_json"),
        (b"\x00\x00\x00\x00\x07avro", "bad_json"),
        (b"3", "not_a_record"),
        (b"null", "not_a_record"),
        (b'"x"', "not_a_record"),
        ({"y": 1}, "missing_feature"),
        ({"x": None}, "missing_feature"),
        ({"x": ""}, "missing_feature"),
        ({"x": "NaN"}, "missing_feature"),
        (b'{"x": NaN}', "bad_number"),
        (b'{"x": 1, "y": -Infinity}', "bad_number"),
        (b'{"x": 1e999}', "bad_number"),
        ({"x": 10**400}, "bad_number"),
        ({"x": True}, "bad_number"),
        ({"x": "1_000"}, "bad_number"),
        ({"x": "1,234"}, "bad_number"),
        ({"x": {"value": 1}}, "bad_number"),
        ({"x": 1, "y": "high"}, "bad_number"),
        ({"x": 1e200}, "overflow"),
        ({"x": 1, "y": -1e200}, "overflow"),
        ({"x": 1, "time": "yesterday"}, "bad_time"),
        ({"x": 1, "time": 1e30}, "bad_time"),
        ({"x": 1, "time": True}, "bad_time"),
        pytest.param({"x": 1, "pad": "p" * MAX_MESSAGE_BYTES}, "too_large", id="long"),
        pytest.param([{"x": 1}] * (MAX_RECORDS + 1), "too_large", id="many"),
        pytest.param(nested(MAX_NESTING + 1), "too_deep", id="deep"),
        pytest.param(b"[" * 1_000_000, "too_deep", id="bottomless"),
    ],
)
def test_a_bad_message_is_rejected_once_and_its_neighbours_live(message, reason):
    decoded = decode(GOOD, message, GOOD)
    assert reasons(decoded) == [(1, reason)]
    assert rows(decoded) == [GOOD_ROW, GOOD_ROW]
    assert 0 < len(decoded.rejects[0].detail) < 300


def test_messages_at_the_limits_are_read():
    brackets_in_text = {"x": 1, "note": '\\"' + "[{" * 500}
    decoded = decode(nested(MAX_NESTING), brackets_in_text, [{"x": 1}] * MAX_RECORDS)
    assert (len(decoded.readings), decoded.rejects) == (MAX_RECORDS + 2, [])


def test_two_halves_of_a_message_do_not_make_a_whole():
    assert reasons(decode(b'{"x":', b"1}")) == [(0, "bad_json"), (1, "bad_json")]


def test_the_limit_on_a_feature_falls_with_the_degree():
    layout = Layout.of_readings(Settings(name="test", model={"degree": 4}))
    assert reasons(decode({"x": 1e20}, {"x": 1e40}, layout=layout)) == [(1, "overflow")]


def test_message_keys_are_taken_exactly_or_refused():
    keys = [None, b"", b"\xff\xfe", b"k" * (MAX_KEY_BYTES + 1), b" a\nb ", "\u00e9".encode()]
    decoded = decode(*[{"x": 1, "key": "ignored"}] * 6, keys=keys)
    assert reasons(decoded) == [(0, "no_key"), (1, "no_key"), (2, "bad_key"), (3, "bad_key")]
    assert decoded.readings.keys == [" a\nb ", "\u00e9"]
    assert "input.key" in decoded.rejects[0].detail


def test_a_key_field_is_the_same_as_a_number_and_as_text():
    messages = [{"x": 1, "id": name} for name in (17, 17.0, "17", " 17 ", None, [17])]
    decoded = decode(*messages, key="id")
    assert decoded.readings.keys == ["17"] * 4
    assert reasons(decoded) == [(4, "no_key"), (5, "bad_key")]


def test_keys_of_several_fields_never_collide():
    pairs = [("a", "b"), ("a/b", "c"), ("a", "b/c"), ("a", "b%2Fc")]
    keys = decode(*[{"x": 1, "d": d, "s": s} for d, s in pairs], key=["d", "s"]).readings.keys
    assert keys[0] == "a/b"
    assert len(set(keys)) == 4


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("a.b.c", {"a": {"b": {"c": 7}}}),
        ("a.b", {"a.b": 7, "a": {"b": 1}}),
        ("a.b", {"a.b": None, "a": {"b": 7}}),
        ("fields.pm2.5", {"fields": {"pm2.5": 7}}),
        ("a[1]", {"a": [1, 7]}),
        ("a[1]", {"a[1]": 7, "a": [1, 2]}),
        ("a.b[0].c", {"a": {"b": [{"c": 7}]}}),
        ("a[0][1]", {"a": [[1, 7]]}),
        ('depth (")', {'depth (")': 7}),
        ("\u00b5g", {"\u00b5g": 7}),
    ],
)
def test_a_path_finds_its_value_and_an_exact_name_wins(path, message):
    decoded = decode(message, {"a": 1}, {"a": []}, features=[path])
    assert decoded.readings.x.tolist() == [[7.0]]
    assert reasons(decoded) == [(1, "missing_feature"), (2, "missing_feature")]


def test_a_list_is_taken_by_a_slice_and_the_reject_without_one_says_so():
    assert decode({"x": [1, "2", 3.5]}, features=["x[0:3]"]).readings.x.tolist() == [[1, 2, 3.5]]


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        (" +1.5e2 ", None, 150),
        (".5", None, 0.5),
        ("\u22123", None, -3),
        ("1 234.5", None, 1234.5),
        ("1,234.5", ".", 1234.5),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234,5", ",", 1234.5),
    ],
)
def test_numbers_may_come_as_text(text, decimal, value):
    assert decode({"x": text}, decimal=decimal).readings.x.tolist() == [[value]]


def test_a_missing_or_invalid_y_predicts_only_and_such_a_feature_rejects():
    ys = [{"x": 1, "y": y} for y in (-200, "-200.0", "ERR", 101, None, "", 9.9e300, 100)]
    xs = [{"x": x} for x in (-200, "ERR", 11)]
    decoded = decode(*ys, *xs, missing=[-200, "ERR", 9.9e300], ranges={"x": [0, 10], "y": [0, 100]})
    assert [row[3] for row in rows(decoded)] == [None] * 7 + [100]
    assert reasons(decoded) == [(8, "missing_feature"), (9, "missing_feature"), (10, "out_of_range")]


def test_where_skips_other_records_however_they_look():
    wanted = {"x": 1, "tags": {"kind": "air"}, "qc": "0.0", "live": True}
    others = [{"x": "junk"}, {**wanted, "qc": 1}, {**wanted, "live": False}, {**wanted, "tags": 3}]
    decoded = decode(wanted, *others, where={"tags": {"kind": "air"}, "qc": 0, "live": True})
    assert (len(decoded.readings), decoded.skipped, decoded.rejects) == (1, 4, [])


def test_only_a_bad_element_of_an_array_is_rejected():
    decoded = decode(GOOD, [{"x": 1}, {"x": float("nan")}, 3, {"x": 4}], [], keys=[b"a", b"b", b"c"])
    assert [(key, x) for key, _, x, _ in rows(decoded)] == [("a", [1.5]), ("b", [1]), ("b", [4])]
    assert [(reject.origin, reject.element) for reject in decoded.rejects] == [(1, 1), (1, 2)]
    assert decoded.skipped == 1


def test_records_take_what_they_lack_from_the_message_around_them():
    message = {"id": "a", "time": 5, "log": {"rows": [{"x": 1}, {"x": 2, "id": "b", "time": 6}, {}]}}
    decoded = decode(message, {"id": "c", "x": 3}, records="log.rows", key="id")
    assert rows(decoded) == [("a", 5000, [1], None), ("b", 6000, [2], None), ("c", None, [3], None)]
    assert decoded.rejects[0][::3] == (0, 2)


@pytest.mark.parametrize("field", ["x", "time", "id"])
def test_a_long_text_that_many_records_share_is_not_copied_for_each(field):
    message = {"x": 1, "id": "a", field: "1" * 100_000, "rows": [{}] * 1000}
    decode(message | {"rows": [{}]}, records="rows", key="id")  # loads what it needs
    tracemalloc.start()
    decoded = decode(message, records="rows", key="id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(decoded.rejects) == 1000
    assert peak < 5_000_000


def test_a_message_of_many_bad_records_is_not_copied_for_each():
    rejects = decode([0] * 500, [0]).rejects
    assert [reject.quoted for reject in rejects] == [True] * QUOTED_REJECTS + [False] * 484 + [True]


def test_the_kafka_timestamp_stands_in_only_for_an_absent_time():
    decoded = decode(b"{", GOOD, {"x": 1}, {"x": 1}, timestamps=[1, 2, 3, -1])
    assert [row[1] for row in rows(decoded)] == [1700000000000, 3, None]
    decoder = MessageDecoder(layout_of())
    assert len(decoder.decode([json.dumps(GOOD).encode(), b"{}"], [b"k"] * 2, pytest.fail).readings) == 1


def test_a_reference_needs_a_site_a_time_and_an_end_after_it():
    settings = Settings(name="test", reference={"input": {"end": "until"}})
    decoded = decode(
        {"site": "roof", "time": 10, "y": 1, "until": 70},
        {"time": 10, "y": 2},
        {"site": "roof", "time": 10},
        {"site": "roof", "y": 1},
        {"site": "roof", "time": 10, "y": 1, "until": 10},
        layout=Layout.of_references(settings),
        timestamps=[5] * 5,
    )
    assert rows(decoded) == [("roof", 10000, [], 1), ("k", 10000, [], 2)]
    assert repr(decoded.readings.end.tolist()) == "[70000.0, nan]"
    assert (decoded.skipped, reasons(decoded)) == (1, [(3, "no_time"), (4, "bad_time")])


def test_a_reading_for_the_join_needs_a_time_but_no_site():
    layout = Layout.of_readings(Settings(name="test", reference={"site": "at"}))
    decoded = decode({**GOOD, "at": 7}, GOOD, {"x": 1}, layout=layout)
    assert (decoded.readings.sites, reasons(decoded)) == (["7", ""], [(2, "no_time")])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timezone": "Mars/Olympus"}, "zone name"),
        ({"time_format": "DD/MM/YYYY"}, "strptime"),
        ({"time_format": "%Y %Q"}, "strptime"),
        ({"time_format": "%Y", "time_unit": "s"}, "not both"),
        ({"ranges": {"z": [0, 1]}}, "not one of x, y"),
        ({"ranges": {"x": [1, 0]}}, "lowest, highest"),
        ({"features": ["x[2:1]"]}, "selects nothing"),
        ({"features": ["y"]}, "both the target and a feature"),
        ({"where": {"time": 1}}, "field of the time"),
        ({"encoding": "rot13"}, "text encoding"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_cause(options, words):
    with pytest.raises(ValidationError, match=words):
        layout_of(**options)


def test_a_malformed_message_leaves_nothing_for_the_garbage_collector():
    """The worker seldom collects, so a cycle that held a batch would hold it for long."""
    decoder = MessageDecoder(layout_of())
    gc.collect()
    gc.disable()
    try:
        decoded = decoder.decode([b'{"x":1}', b'{"x":', b'{"x":NaN,'], [b"k"] * 3, lambda: [0] * 3)
        assert gc.collect() == 0
    finally:
        gc.enable()
    assert reasons(decoded) == [(1, "bad_json"), (2, "bad_json")]


@pytest.mark.parametrize("comma", [b",", b", "])
def test_neighbouring_objects_neither_count_as_nesting_nor_hide_it(comma):
    def nested(levels):
        return b'{"x":1,"a":%b0%b}' % ((b'[{}%b{"a":' % comma) * levels, b"}]" * levels)

    wide = b"[%b]" % comma.join([b'{"x":1}'] * 500)
    decoded = decode(wide, nested(49), nested(50))
    assert (len(decoded.readings), reasons(decoded)) == (501, [(2, "too_deep")])
