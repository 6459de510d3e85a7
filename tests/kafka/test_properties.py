"""`[kafka.properties]`, which needs no broker."""

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from streamer.backends.kafka.clients.kafka_python_options import options_for
from streamer.errors import ConfigurationError
from streamer.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load(properties):
        (path := tmp_path / "config.toml").write_text(f'name = "x"\n[kafka.properties]\n{properties}')
        return load_settings(path)

    return load


@pytest.mark.parametrize(
    "line",
    ['"sasl.username" = "me"', 'sasl.username = "me"', 'sasl_username = "me"', 'sasl_plain_username = "me"'],
)
def test_every_spelling_of_a_property_is_the_same_property(load, line):
    assert load(line).kafka.properties == {"sasl.username": "me"}


@pytest.mark.parametrize("in_file", ['"sasl.password"', "sasl.password", "sasl_password"])
@pytest.mark.parametrize("password", ["hunter2", "1e5", "007", "null", '{"a": 1}'])
def test_a_password_from_the_environment_wins_and_stays_text(load, monkeypatch, in_file, password):
    monkeypatch.setenv("STREAMER_KAFKA__PROPERTIES__SASL_PASSWORD", password)
    settings = load(f'{in_file} = "old"\nsasl.username = "me"')
    assert settings.kafka.properties == {"sasl.password": password, "sasl.username": "me"}


@pytest.mark.parametrize(
    "line",
    [
        'isolation.level = "read_uncommitted"',
        '"enable.auto.commit" = true',
        "enable_auto_commit = true",
        "acks = 1",
        "topic.request.required.acks = 0",
        'auto.offset.reset = "latest"',
        'transactional.id = "shared"',
    ],
)
def test_a_property_that_would_break_the_guarantee_is_refused_without_showing_secrets(load, line):
    with pytest.raises(ConfigurationError, match=r"cannot be set|is set through") as refusal:
        load(f'sasl.password = "hunter2"\n{line}')
    assert "hunter2" not in str(refusal.value)


def test_settings_do_not_print_their_secrets(load):
    assert "hunter2" not in repr(load('sasl.password = "hunter2"'))


def test_kafka_python_gets_the_same_properties_under_its_own_names_and_types(load):
    properties = load(
        'security.protocol = "sasl_ssl"\nsasl.mechanisms = "SCRAM-SHA-512"\nsasl.password = 1234\n'
        'ssl.endpoint.identification.algorithm = "none"\nlinger.ms = 7'
    ).kafka.properties
    security = {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_password": "1234",
        "ssl_check_hostname": False,
    }
    assert options_for(KafkaAdminClient, properties) == security
    assert options_for(KafkaProducer, properties) == security | {"linger_ms": 7}


def test_a_property_can_be_read_from_a_file(load, tmp_path, monkeypatch):
    (tmp_path / "password").write_text("hunter2\n")
    assert load('sasl.password = { file = "password" }').kafka.properties == {"sasl.password": "hunter2"}
    monkeypatch.setenv("STREAMER_KAFKA__PROPERTIES__SASL_PASSWORD__FILE", str(tmp_path / "password"))
    assert load("").kafka.properties == {"sasl.password": "hunter2"}
    with pytest.raises(ConfigurationError, match="cannot read absent"):
        load('ssl.key.password = { file = "absent" }')


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("INPUT_TOPIC", '["north", "so uth"]', "a list of names"), ("START", "yesterday", '"latest" or a time')],
)
def test_a_bad_topic_or_start_is_explained(load, monkeypatch, name, text, cause):
    monkeypatch.setenv(f"STREAMER_KAFKA__{name}", text)
    with pytest.raises(ConfigurationError, match=cause):
        load("")
