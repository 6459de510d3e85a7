import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference

from tests.registry.support import (
    PLAIN,
    TIME,
    TIMESTAMP,
    array,
    as_json,
    avro,
    decode,
    plainly,
    record,
    settings_for,
)

MOMENT = datetime.fromtimestamp(TIME / 1000, UTC)
KIND = {"type": "enum", "name": "Kind", "symbols": ["tare", "check"]}
CASES = {
    "flat": (PLAIN, [{"time": TIME, "x": 1.5, "y": None}, {"time": TIME + 1, "x": 0.0, "y": 0.0}], {}),
    "where, derived, kind and key": (
        record(
            id="int",
            time=TIMESTAMP,
            a=["null", "double"],
            b="int",
            ok="boolean",
            kind=["null", KIND],
            y="double",
        ),
        [
            {"id": 7, "time": MOMENT, "a": a, "b": 3, "ok": ok, "kind": kind, "y": 2.0}
            for a, ok, kind in [
                (1.0, True, "tare"),
                (2.0, False, None),
                (None, True, None),
                (4.0, True, None),
            ]
        ],
        {
            "key": "id",
            "features": ["m"],
            "derived": {"m": "(a + b) / 2"},
            "where": {"ok": True},
            "kind": "kind",
        }
        | {"timezone": "Asia/Tokyo"},
    ),
    "paths": (
        record(
            body=["null", record("Body", at=TIMESTAMP, raw=array("double"))],
            values={"type": "map", "values": "double"},
        ),
        [
            {"body": {"at": MOMENT, "raw": [1.0, 2.0]}, "values": {"pm2.5": 3.0, "ref": 4.0}},
            {"body": None, "values": {"pm2.5": 3.0}},
            {"body": {"at": MOMENT, "raw": [1.0]}, "values": {"pm2.5": 3.0}},
            {"body": {"at": MOMENT, "raw": [5.0, 6.0]}, "values": {"pm2.5": 7.0}},
        ],
        {"time": "body.at", "features": ["body.raw[1]", "values.pm2.5"], "target": "values.ref"},
    ),
    "a list as a feature": (
        record(x=array("double")),
        [{"x": [1.0, 2.0]}, {"x": [3.0]}, {"x": [4.0, 5.0]}],
        {},
    ),
    "records": (
        record(id="string", rows=array(record("Row", time=TIMESTAMP, x=["null", "float"]))),
        [
            {"id": "a", "rows": [{"time": MOMENT, "x": x} for x in (1.1, None, -999.9, 2.0)]},
            {"id": "b", "rows": []},
        ],
        {"key": "id", "records": "rows", "missing": [-999.9], "timezone": "Asia/Tokyo"},
    ),
    "records that may be absent or inherit": (
        record(x="double", rows=["null", array(record("Row", x=["null", "double"]))]),
        [{"x": 1.0, "rows": [{"x": 2.0}, {"x": None}]}, {"x": 3.0, "rows": None}],
        {"records": "rows"},
    ),
    "names and values": (
        record(pairs=array(record("Pair", name="string", value="double"))),
        [{"pairs": [{"name": "rh", "value": 1.0}, {"name": "pm", "value": 2.0}]}],
        {"features": ["pairs[name=pm].value"]},
    ),
    "32-bit floats": (record(x="float", y="float"), [{"x": 0.1, "y": -999.9}], {"missing": [-999.9]}),
    "a UUID and Java's strings": (
        record(
            id={"type": "string", "logicalType": "uuid"}, x={"type": "string", "avro.java.string": "String"}
        ),
        [{"id": uuid.UUID(int=5), "x": "1.5"}],
        {"key": "id"},
    ),
    "rarer types": (
        record(
            time={"type": "long", "logicalType": "local-timestamp-millis"},
            x={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
            y=["null", "double", "string"],
            signature={"type": "fixed", "name": "Signature", "size": 2},
        ),
        [
            {"time": MOMENT.replace(tzinfo=None), "x": Decimal("1.25"), "y": y, "signature": b"ab"}
            for y in (2.0, "3")
        ],
        {"timezone": "Asia/Tokyo"},
    ),
    "an array of readings": (array(PLAIN), [[{"time": TIME, "x": x, "y": None} for x in (1.0, 2.0)]], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_avro_is_read_as_the_same_records_in_json_are(registry, case):
    schema, records, options = CASES[case]
    settings = settings_for(registry, "avro", options)
    expected = as_json(settings, records)
    assert expected["keys"]
    assert plainly(decode(settings, avro(registry, schema, records))) == expected


def test_fields_are_kept_for_the_output(registry):
    records = [{"x": 1.0, "place": {"lat": 51.5, "name": "roof"}, "serial": 2**60 + 1}]
    schema = record(x="double", place=record("Place", lat="double", name="string"), serial="long")
    settings = settings_for(registry, "avro", output={"keep": ["place.lat", "place.name", "serial"]})
    assert plainly(decode(settings, avro(registry, schema, records))) == as_json(settings, records)


def test_references_have_a_format_of_their_own(registry):
    settings = settings_for(registry, "json", reference={"input": {"format": "avro"}})
    values = avro(
        registry,
        record(site="string", time=TIMESTAMP, y="double"),
        [{"site": "roof", "time": MOMENT, "y": 0.0}],
    )
    decoded = plainly(decode(settings, values, references=True))
    assert (decoded["keys"], decoded["numbers"]) == (["roof"], [[0, TIME, 0]])


def test_versions_of_a_schema_mix_in_one_batch_and_keep_their_order(registry):
    versions = [
        record(time=TIMESTAMP, x="int"),
        record(firmware="string", x="double", y=["null", "double"], time=TIMESTAMP),
        record(x="string", time="long", y="float", blob="bytes"),
        record(time=TIMESTAMP, renamed="double"),
    ]
    rows = [
        {"time": MOMENT, "x": 1},
        {"firmware": "2.0", "x": 2.5, "y": 3.0, "time": MOMENT},
        {"x": "4", "time": TIME, "y": 5.0, "blob": b"\xff"},
        {"time": MOMENT, "renamed": 6.0},
    ]
    values = [avro(registry, schema, [row])[0] for schema, row in zip(versions, rows, strict=True)]
    settings = settings_for(registry, "avro")
    for order in [0, 1, 1, 0], [3, 2, 1, 0, 2, 3, 1]:
        expected = as_json(settings, [rows[at] for at in order])
        assert plainly(decode(settings, [values[at] for at in order])) == expected


def test_a_schema_may_refer_to_others(registry):
    registry.client().register_schema("cell", Schema(json.dumps(record("lab.Cell", raw="double")), "AVRO"))
    rows, reference = [{"a": {"raw": 1.0}, "b": {"raw": 2.0}}], SchemaReference("lab.Cell", "cell", 1)
    values = avro(registry, record(a="lab.Cell", b="lab.Cell"), rows, [reference])
    settings = settings_for(registry, "avro", {"features": ["a.raw", "b.raw"]})
    assert decode(settings, values).readings.x.tolist() == [[1, 2]]


def test_each_bad_message_is_rejected_alone_with_its_cause(registry):
    good, named = avro(
        registry, record(x="double", name="string"), [{"x": 1.0, "name": n} for n in ("", "ab")]
    )
    recursive = avro(registry, record(x="double", next=["null", "Reading"]), [{"x": 1.0, "next": None}])[0]
    endless = avro(registry, record(x="double", nothing=array("null")), [{"x": 1.0, "nothing": []}])[0]
    of_json = registry.client().register_schema("other", Schema("{}", "JSON")).to_bytes(5)
    causes = {
        good[:9]: "does not fit its avro schema",
        named[:-1] + b"\xff": "does not fit its avro schema",
        b'{"x": 1}': "does not begin with a zero byte",
        b"": "does not begin with a zero byte",
        b"\0\0\0\1\0abc": "schema 256: the registry has no such schema",
        of_json + b"{}": 'its schema is json, but format is "avro"',
        recursive: "recursive schemas are not supported",
        endless: "items that hold nothing",
        None: "has no value",
        good + bytes(2**20): "bytes long",
    }
    decoded = decode(settings_for(registry, "avro"), [each for value in causes for each in (good, value)])
    assert decoded.readings.origin.tolist() == list(range(0, 2 * len(causes), 2))
    for reject, cause in zip(decoded.rejects, causes.values(), strict=True):
        assert cause in reject.detail


@pytest.mark.parametrize("case", ["where, derived, kind and key", "paths", "records", "rarer types"])
def test_damaged_messages_never_spoil_their_neighbours(registry, case):
    schema, records, options = CASES[case]
    good, random = avro(registry, schema, records[:1])[0], np.random.default_rng(0)
    values = []
    for _ in range(400):
        damaged, at = bytearray(good), random.integers(5, len(good))
        damaged[at : at + 1] = random.choice(
            [b"\xff" * 4 + b"\x7f", b"\xfe" * 8 + b"\x7f", b"", random.bytes(1)]
        )
        values += good, bytes(damaged)
    settings = settings_for(registry, "avro", options)
    alone = [row[1:] for row in plainly(decode(settings, [good]))["numbers"]]
    assert [row[1:] for row in plainly(decode(settings, values))["numbers"] if row[0] % 2 == 0] == alone * 400


def any_type(random, names, depth=0):
    """A random Avro type that nests in any way, and a function that makes values of it with their paths."""
    kinds = ["double", "long", "enum", "optional", "array", "map", "record", "again"]
    kind = kinds[random.integers(3 if depth > 3 else len(kinds))]
    if kind in ("double", "long"):
        return kind, "", lambda n: n
    if kind == "enum":
        return {"type": "enum", "name": next(names), "symbols": ["NA"]}, "", lambda n: "NA"
    inner, path, make = any_type(random, names, depth + 1)
    if kind == "optional":
        union = inner if isinstance(inner, list) else ["null", inner][:: random.choice([1, -1])]
        return union, path, lambda n: make(n) if n % 3 else None
    if kind == "array":
        return array(inner), f"[1]{path}", lambda n: [make(n + at) for at in range(n % 4)]
    if kind == "map":
        return {"type": "map", "values": inner}, f".k{path}", lambda n: {"j": make(0), "k": make(n)}
    first = record(name := next(names), f=inner, pad="string")
    if kind == "record":
        return first, f".f{path}", lambda n: {"f": make(n), "pad": "p" * n}
    twice = record(next(names), a=first, b=name)
    return twice, f".b.f{path}", lambda n: {"a": {"f": make(1), "pad": ""}, "b": {"f": make(n), "pad": ""}}


def test_any_nesting_of_types_is_read_as_json_is(registry):
    random, names = np.random.default_rng(0), (f"space{n % 3}.Name{n}" for n in count())
    for _ in range(30):
        kind, path, make = any_type(random, names)
        rows = [{"x": 1.0, "y": make(n)} for n in range(8)]
        settings = settings_for(registry, "avro", {"target": f"y{path}"})
        values = avro(registry, record(x="double", y=kind), rows)
        assert plainly(decode(settings, values)) == as_json(settings, rows), kind
