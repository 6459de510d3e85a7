import json
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest

from streamer.backends.mqtt.redelivery import Received
from streamer.backends.mqtt.topics import Topics
from streamer.settings import load_settings
from tests.files import HEADER, command, csv_rows, write
from tests.harness import Worker
from tests.local.mosquitto import Mosquitto, Peer
from tests.support import ROOT, wait_for

KEYS = [f"cell-{number}" for number in range(10)]


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def peer(broker):
    with Peer(broker, "calibrated/#", "site/#") as peer:
        yield peer


@pytest.fixture(autouse=True)
def _short_drains(monkeypatch):
    monkeypatch.setattr("streamer.backends.mqtt.gateway._QUIET_SECONDS", 0.3)


def configure(folder, broker, *lines, top=""):
    text = f'name = "site"\nhttp.port = 0\n{top}\n[mqtt]\nport = {broker.port}\n' + "\n".join(lines)
    return write(folder / "site.toml", text)


def drain(config, status=0):
    """The first drain makes the session, in which the broker keeps messages from then on."""
    return command("run", config, "--drain", status=status)


def readings(rows, *, timed=True):
    for key, time, x, y in (row.strip().split(",") for row in rows):
        yield f"sensors/{key}/raw", {"x": float(x), "y": float(y)} | ({"time": int(time)} if timed else {})


def replayed(config, rows):
    return command("replay", config, write(config.with_name("rows.csv"), HEADER, *rows)).lines


def distinct(predictions):
    return list({json.dumps(each): each for each in predictions}.values())


def counts(config):
    return {line["key"]: line["n"] for line in command("state", "list", config).lines}


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_predictions_are_those_of_a_replay_and_chatter_is_rejected(tmp_path, broker, peer, protocol):
    config, rows = configure(tmp_path, broker, f'protocol = "{protocol}"'), csv_rows(200, KEYS)
    drain(config)
    peer.publish([("sensors/cell-0/raw", b"online"), *readings(rows)])
    drain(config)
    assert peer.await_count("calibrated/", 200) == replayed(config, rows)
    assert {each.topic for each in peer.messages} >= {f"calibrated/{key}" for key in KEYS}
    [reject] = peer.received("site/rejected")
    assert (reject["reason"], reject["topic"], reject["value"]) == (
        "bad_json",
        "sensors/cell-0/raw",
        "online",
    )
    assert (
        peer.received("site/calibrations/cell-3") == command("state", "history", config, "cell-3").lines != []
    )


def test_a_worker_killed_again_and_again_loses_nothing_and_learns_nothing_twice(tmp_path, broker, peer):
    config, rows = configure(tmp_path, broker), csv_rows(6000, KEYS)
    drain(config)
    for first in range(0, 6000, 2000):
        peer.publish(readings(rows[first : first + 1000]))
        with Worker(config):
            peer.await_count("calibrated/", first + 100)
            peer.publish(readings(rows[first + 1000 : first + 2000]))
    drain(config)
    expected = replayed(config, rows)
    wait_for(lambda: peer.received("calibrated/")[-1] == expected[-1])
    assert distinct(peer.received("calibrated/")) == expected


def test_a_crash_between_the_commit_and_the_acknowledgement_repeats_nothing(
    tmp_path, broker, peer, monkeypatch
):
    config = configure(tmp_path, broker, top="model.adaptive = false")
    drain(config)
    # With no time of its own, a steady sensor's messages differ only in their packet ids.
    peer.publish([("sensors/a/raw", {"x": 1, "y": 2})] * 30)
    with monkeypatch.context() as patch:
        patch.setattr("streamer.backends.mqtt.gateway.Gateway.acknowledge", interrupt)
        drain(config, status=1)
    assert counts(config) == {"a": 30}
    peer.publish([("sensors/a/raw", {"x": 1, "y": 2})] * 5)
    drain(config)
    assert counts(config) == {"a": 35}
    assert [each["n"] for each in distinct(peer.await_count("calibrated/", 35))] == list(range(35))


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_reading_that_its_sensor_sends_twice_is_learned_once(tmp_path, broker, peer):
    config, rows = configure(tmp_path, broker, top="model.adaptive = false"), csv_rows(10, ["a"])
    drain(config)
    for _ in range(2):
        peer.publish(readings(rows + rows[-3:]))
        drain(config)
    assert counts(config) == {"a": 10}


def test_a_worker_outlives_its_broker_and_the_tools_work_beside_it(tmp_path, broker, peer):
    config, rows = configure(tmp_path, broker, top="model.adaptive = false"), csv_rows(600, KEYS)
    drain(config)
    peer.publish(readings(rows[:300], timed=False))
    broker.save()
    with Worker(config) as worker:
        peer.await_count("calibrated/", 300)
        broker.kill()
        wait_for(lambda: worker.get("/readyz") is None)
        command("state", "freeze", config, KEYS[0])
        # It comes back as it was before the worker started, and delivers those messages again.
        broker.start()
        worker.wait_ready()
        peer.publish(readings(rows[300:], timed=False))
        wait_for(lambda: counts(config)[KEYS[-1]] >= 60)
        assert counts(config) == dict.fromkeys(KEYS, 60) | {KEYS[0]: 30}

        command("state", "set", config, write(tmp_path / "factory.csv", "key,intercept,x\nspare,1,3\n"))
        peer.publish([("sensors/spare/raw", {"x": 2})])
        assert peer.await_count("calibrated/spare", 1)[0]["mean"] == pytest.approx(7)
        assert "streamer_events_total" in worker.get("/metrics")
        assert worker.get("/")
        assert psutil.Process(worker.process.pid).memory_info().rss < 300e6

        other = write(tmp_path / "other.toml", config.read_text().replace("false", "true"))
        assert "another model" in command("state", "set", other, tmp_path / "factory.csv", status=1).stderr

        command("state", "export", config, backup := tmp_path / "backup.jsonl")
        assert "stop it first" in command("state", "import", config, backup, "--overwrite", status=1).stderr
        assert "stop it first" in drain(config, status=1).stderr
        worker.stop()
    with closing(sqlite3.connect(tmp_path / "streamer.db")) as database:
        assert database.execute("SELECT count(*) FROM outbox").fetchone() == (0,)


@pytest.mark.parametrize(
    "join",
    [
        'topic = "stations/+/pm", sites = [{ key = "a", site = "roof" }]',
        'topic = "stations/roof/pm", site_name = "our station"',
    ],
    ids=["the wildcard is the site", "one site"],
)
def test_the_reference_comes_on_its_own_topic(tmp_path, broker, peer, join):
    join = f'reference = {{ {join}, period = "10m" }}\nmodel.adaptive = false'
    config, start = configure(tmp_path, broker, top=join), 1_700_000_400
    drain(config)
    peer.publish(("sensors/a/raw", {"time": start + 60 * at, "x": at // 10}) for at in range(51))
    peer.publish(("stations/roof/pm", {"time": start + 600 * at, "y": 5 + 3 * at}) for at in range(5))
    drain(config)
    assert command("state", "show", config, "a").lines[0]["mean"] == pytest.approx([5, 3])


def test_the_length_of_a_list_comes_from_the_input_and_the_key_from_a_field(tmp_path, broker, peer):
    config = configure(tmp_path, broker, top='input.key = "id"')
    drain(config)
    peer.publish([("sensors/hub/raw", b"online")])
    drain(config)
    peer.publish(("sensors/hub/raw", {"id": "a/#\n1", "x": x, "y": 1}) for x in ([1], [1, 2], [2, 3]))
    drain(config)
    assert len(peer.await_count("calibrated/a%2F%23%0A1", 2)) == len(peer.await_count("site/rejected", 2))
    assert command("state", "show", config, "a/#\n1").lines[0]["terms"] == ["intercept", "x[0]", "x[1]"]


def test_tls_and_a_password_from_a_file(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "streamer", "s3cret"], check=True)
    rules = write(tmp_path / "rules", "user streamer\ntopic readwrite sensors/#\n")
    secured = [
        f"certfile {certificate}",
        f"keyfile {key}",
        f"password_file {tmp_path}/users",
        f"acl_file {rules}",
    ]
    login = 'username = "streamer"\npassword = { file = "password" }'
    with Mosquitto(tmp_path, *secured) as broker:
        write(tmp_path / "password", "wrong\n")
        assert "not trusted" in drain(configure(tmp_path, broker, login, "tls = true"), status=2).stderr
        assert "mqtt.tls" in command("check", configure(tmp_path, broker, login), status=1).stderr
        config = configure(tmp_path, broker, login, 'ca_file = "certificate.pem"')
        refusal = drain(config, status=2).stderr
        assert "mqtt.password" in refusal and "wrong" not in refusal
        write(tmp_path / "password", "s3cret\n")
        drain(config)
        command("send", config, write(tmp_path / "rows.csv", HEADER, *csv_rows(6)))
        # The rules let this user publish no results, and so those wait.
        assert "refuses messages to" in drain(config).stderr
        assert "holds 3 keys" in command("check", config).stdout
    with closing(sqlite3.connect(tmp_path / "streamer.db")) as database:
        assert database.execute("SELECT count(*) FROM outbox WHERE topic LIKE 'calibrated/%'").fetchone() == (
            6,
        )


@pytest.mark.parametrize(
    ("topic_filter", "topic", "key"),
    [
        ("s/+/raw", "s/a/raw", b"a"),
        ("+/+/raw", "n/a/raw", b"n/a"),
        ("s/#", "s/n/a", b"n/a"),
        ("s", "s", b"s"),
    ],
)
def test_a_topic_names_its_key(tmp_path, topic_filter, topic, key):
    config = write(tmp_path / "site.toml", f'name = "site"\nmqtt.topic = "{topic_filter}"')
    assert Topics(load_settings(config)).origin(topic).key == key


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('topic = "#"', "its own messages"),
        ('topic = "a/b+"', "whole levels"),
        ('output_topic = "a/{id}"', "{key}"),
    ],
)
def test_a_topic_that_cannot_work_is_refused(tmp_path, setting, cause):
    config = write(tmp_path / "site.toml", f'name = "site"\n[mqtt]\n{setting}')
    assert cause in command("check", config, status=2).stderr


def test_a_sensor_with_no_reference_borrows_the_curve_of_its_fleet(tmp_path, broker, peer):
    config = configure(tmp_path, broker, top="model.pool = true")
    drain(config)
    peer.publish(readings(csv_rows(400, KEYS)))
    drain(config)
    assert command("state", "show", config, "--fleet").lines[0]["mean"] == pytest.approx([1, 2], abs=0.1)
    peer.publish([("sensors/new/raw", {"x": 5, "time": 1_700_030_000})])
    drain(config)
    [prediction] = peer.await_count("calibrated/new", 1)
    assert (prediction["status"], prediction["mean"]) == ("borrowed", pytest.approx(11, abs=0.2))


def test_the_how_to_works_as_written(tmp_path, broker, peer, monkeypatch):
    shutil.copytree(ROOT / "config", tmp_path / "config")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAMER_MQTT__PORT", str(broker.port))
    page = (ROOT / "docs/howto-mqtt.md").read_text()
    write(tmp_path / "factory.csv", re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    sent = 0
    with ExitStack() as stack:
        for program, *words in (shlex.split(line, comments=True) for line in lines):
            if program == "mosquitto_pub":
                subprocess.run([program, "-h", "127.0.0.1", "-p", str(broker.port), *words], check=True)
                peer.await_count("calibrated/", sent := sent + 1)
            elif program == "mosquitto_sub":
                assert words[-1] == "calibrated/#"
            elif words[0] == "run":
                stack.enter_context(Worker(words[1])).wait_ready()
            else:
                command(*words)
    first, *_, calibrated, tare, tared = peer.received("calibrated/")
    assert (first["status"], first["mean"]) == ("borrowed", pytest.approx(102))
    assert (calibrated["status"], calibrated["mean"]) == ("ok", pytest.approx(100, abs=0.1))
    assert (tare["mean"], tared["mean"]) == pytest.approx((2, 100), abs=0.1)


def test_a_commit_that_fails_is_made_again_from_what_the_broker_still_holds(
    tmp_path, broker, peer, monkeypatch
):
    config, rows = configure(tmp_path, broker), csv_rows(50, KEYS)
    drain(config)
    peer.publish(readings(rows))
    stage, failures = Received.stage, [sqlite3.OperationalError("database or disk is full")] * 2

    def stage_on_a_full_disk(*arguments):
        stage(*arguments)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(Received, "stage", stage_on_a_full_disk)
    assert "disk is full" in drain(config).stderr
    assert peer.await_count("calibrated/", 50) == replayed(config, rows)


def test_a_steady_sensor_is_not_taken_for_a_redelivery_once_the_broker_has_lost_the_session(tmp_path, broker):
    config = configure(tmp_path, broker, top="model.adaptive = false")
    for expected in 5, 10:
        log = drain(config).stderr
        with Peer(broker, "site/#") as peer:
            peer.publish([("sensors/a/raw", {"x": 1, "y": 2})] * 5)
        drain(config)
        assert counts(config) == {"a": expected}
        broker.kill()
        broker.start()
    assert "lost this worker's session" in log
