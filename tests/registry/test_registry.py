"""Framed JSON, authentication, outages, and Avro output."""

import json
import logging
import sys

import pytest
from confluent_kafka.schema_registry.json_schema import JSONSerializer

from streamer.engine.partition import Partition
from streamer.errors import ConfigurationError, Unavailable
from streamer.formats.decoding import decoder_for
from streamer.formats.output import encoder_for
from streamer.settings import Settings, load_settings
from tests.files import write
from tests.registry.support import BY_TOPIC, CONTEXT, PLAIN, TIME, avro, decode, from_avro, settings_for

ROW = {"time": TIME, "x": 1.0, "y": 2.0}
SECRET = "s3cret/word"


def test_json_is_read_with_or_without_a_frame_and_needs_no_answer_from_the_registry(registry):
    serialize = JSONSerializer('{"title": "Reading", "type": "object"}', registry.client(), conf=BY_TOPIC)
    values = [serialize(ROW, CONTEXT), json.dumps(ROW).encode(), *avro(registry, PLAIN, [ROW])]
    registry.failure = 0, None
    decoded = decode(settings_for(registry, "json"), values)
    assert decoded.readings.y.tolist() == [2, 2]
    assert 'perhaps format should be "avro"' in decoded.rejects[0].detail


@pytest.mark.parametrize(
    "failure",
    [(0, None), (500, {"error_code": 50001}), (404, "<html>No such page"), (200, "<html>Sign in")],
    ids=str,
)
def test_a_failing_registry_rejects_nothing_and_is_not_asked_again_once_it_has_answered(registry, failure):
    values = avro(registry, PLAIN, [ROW])
    decoder = decoder_for(settings_for(registry, "avro").with_lists({}))
    registry.failure = failure
    with pytest.raises(Unavailable, match=f"the schema registry at {registry.url}"):
        decoder.decode(values, [b"k"], list)
    for registry.failure in None, failure:
        assert decoder.decode(values, [b"k"], list).readings.y.tolist() == [2]


@pytest.mark.parametrize("way", ["file", "url", "token"])
def test_credentials_are_sent_and_never_shown(registry, tmp_path, caplog, way):
    values = avro(registry, PLAIN, [ROW])
    write(tmp_path / "secret", SECRET + "\n")
    section = {
        "file": f'url = "{registry.url}"\nusername = "ann"\npassword = {{ file = "secret" }}',
        "url": f'url = "{registry.url.replace("//", "//ann:s3cret%2Fword@")}"',
        "token": f'url = "{registry.url}"\n[schema_registry.properties]\n'
        'bearer.auth.token = { file = "secret" }\n'
        'bearer.auth.credentials.source = "STATIC_TOKEN"\n"bearer.auth.logical.cluster" = "lsrc-1"\n'
        'bearer.auth.identity.pool.id = "pool-1"',
    }[way]
    settings = load_settings(
        write(tmp_path / "c.toml", 'name = "a"\ninput.format = "avro"\n[schema_registry]\n', section)
    )
    caplog.set_level(logging.DEBUG)
    registry.require("ann", "another")
    with pytest.raises(Unavailable, match="401: check the credentials") as refusal:
        decode(settings, values)
    registry.require("ann", SECRET)
    registry.authorization = f"Bearer {SECRET}" if way == "token" else registry.authorization
    assert decode(settings, values).readings.y.tolist() == [2]
    assert "s3cret" not in f"{caplog.text} {refusal.value} {settings!r} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    "url", ["registry:8081", "http://ann:s3cret/word@127.0.0.1", "http://ann:1/s3cret@127.0.0.1"]
)
def test_an_unusable_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="write an address") as refusal:
        Settings(name="a", schema_registry={"url": url})
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(("kind", "package"), [("avro", "pyruhvro"), ("protobuf", "ptars")])
def test_a_missing_extra_is_named(registry, monkeypatch, kind, package):
    monkeypatch.delitem(sys.modules, f"streamer.formats.registry.{kind}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigurationError, match=rf'pip install "streamer\[{kind}\]"'):
        decoder_for(settings_for(registry, kind))


def published(settings, records):
    partition = Partition(settings := settings.with_lists({}))
    partition.apply(decode(settings, [json.dumps(each).encode() for each in records]))
    [(readings, targets, _)] = partition.flush().predicted
    answers = {name: (each.rows, each.predictions) for name, each in targets.items()}
    return encoder_for(settings).messages(readings, answers).values


@pytest.mark.parametrize(
    "targets", [{}, {"a": {"features": ["x"], "target": "y"}, "b": {"features": ["z"], "target": "w"}}]
)
def test_avro_predictions_have_the_fields_and_values_of_json_ones(registry, targets):
    notes = ["text", 3, 2.5, True, None, 2**60 + 1]
    records = [
        {"time": TIME + n, "x": n % 7, "y": 2 * (n % 7) + n % 2, "note": notes[n % 6]} for n in range(40)
    ]
    records[5]["z"] = 1
    in_json, in_avro = (
        published(
            settings_for(registry, "json", targets=targets, output={"keep": ["note", "x"], "format": kind}),
            records,
        )
        for kind in ("json", "avro")
    )
    read_back = [
        each | {"time": round(each["time"].timestamp() * 1000)} for each in from_avro(registry, in_avro)
    ]
    assert read_back == list(map(json.loads, in_json))
    assert list(registry.subjects) == ["test.predictions-value"]


def test_names_and_values_that_avro_cannot_hold_are_spelled_out(registry):
    settings = settings_for(registry, "json", output={"keep": ["pm2.5", "1st"], "format": "avro"})
    [prediction] = from_avro(registry, published(settings, [{"x": 1, "pm2.5": 3.5, "1st": [1, {"a": 2}]}]))
    assert prediction["input"] == {"pm2_5": 3.5, "_1st": '[1,{"a":2}]'}


def test_an_output_schema_is_registered_only_if_it_is_new_and_a_refusal_says_what_to_do(registry):
    settings = settings_for(registry, "json", output={"format": "avro"})
    encoder_for(settings)
    registry.closed_subjects.add("test.predictions-value")
    encoder_for(settings)
    with pytest.raises(ConfigurationError, match=r"incompatible.*output_subject"):
        encoder_for(settings_for(registry, "json", output={"format": "avro", "keep": ["x"]}))
