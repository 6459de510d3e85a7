import base64
import json
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.formats.columns import Readings, Reject
from streamer.formats.encode import reject_value
from streamer.formats.json_rows import json_lines
from streamer.formats.output import encoder_for, prediction_columns
from streamer.model.results import STATUSES, Predictions
from streamer.settings import Settings

FIGURES = ("mean", "variance", "model_variance", "lower", "upper", "reference_age", "correction")
PLAIN = Settings(name="test")


def encodable(records):
    def column(name, kind=np.float64):
        return np.array([record[name] for record in records], kind)

    readings = Readings([r["key"] for r in records], column("time"), np.empty((len(records), 0)), column("y"))
    status = np.array([STATUSES.index(record["status"]) for record in records], np.uint8)
    figures = {name: column(name) for name in FIGURES}
    counts = {name: column(name, np.int64) for name in ("n", "calibration")}
    return readings, {"": (None, Predictions(**figures, **counts, status=status))}


def prediction_values(readings, answers):
    return encoder_for(PLAIN).messages(readings, answers).values


def test_a_prediction_has_the_documented_form():
    line = (
        b'{"key":"s1","time":1700000000000,"mean":41.2,"variance":4.1,"model_variance":0.3,"lower":37.2,'
        b'"upper":45.2,"y":40.7,"n":311,"reference_age":3600.0,"status":"ok",'
        b'"correction":-0.25,"calibration":7}'
    )
    assert prediction_values(*encodable([json.loads(line)])) == [line]


records = st.fixed_dictionaries(
    {
        "key": st.text(min_size=1) | st.text('\\",\n\0k', min_size=1, max_size=256),
        "n": st.integers(0, 2**53),
        "calibration": st.integers(1, 2**53),
        "status": st.sampled_from(STATUSES),
        "time": st.integers(0, 2**45).map(float) | st.floats(),
        **dict.fromkeys([*FIGURES, "y"], st.floats()),
    }
)


@given(st.lists(records, max_size=4), st.sampled_from([1, 1, 1, 700]))
def test_the_standard_library_reads_back_every_figure_exactly(batch, repeats):
    values = prediction_values(*encodable(batch * repeats))
    lines = json_lines(prediction_columns(PLAIN, *encodable(batch * repeats)))
    assert b"".join(lines) == b"".join(value + b"\n" for value in values)
    expected = [
        {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in record.items()}
        for record in batch
    ]
    assert list(map(json.loads, values)) == expected * repeats
    assert all(type(json.loads(value)["n"]) is int for value in values[:4])


def test_a_reject_says_what_where_and_why():
    assert json.loads(reject_value(Reject(0, "bad_json", "cut short"), "in", 2, 7, b"k", b'{"x":')) == {
        "reason": "bad_json",
        "detail": "cut short",
        "topic": "in",
        "partition": 2,
        "offset": 7,
        "element": None,
        "key": "k",
        "value": '{"x":',
        "size": 5,
        "truncated": False,
    }


def test_a_reject_keeps_any_bytes_up_to_its_limit_and_always_fits():
    value = b"\xff" + b"\0" * 5_000_000
    encoded = reject_value(Reject(0, "too_large", "long"), "in", 0, 0, value, value)
    record = json.loads(encoded)
    assert base64.b64decode(record["value_base64"]) == value[:65536]
    assert (record["size"], record["truncated"]) == (len(value), True)
    assert len(encoded) < 500_000
