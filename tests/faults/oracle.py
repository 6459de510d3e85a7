"""The one judge of every fault: what was committed equals an undisturbed replay, bit for bit.

It reads only topics, as a consumer with `read_committed` would.
"""

import json
from collections import Counter, defaultdict
from itertools import groupby

from streamer.backends.sqlite import SqliteStore
from streamer.engine.calibrator import Calibrator
from streamer.engine.checkpoint import POSTERIOR
from streamer.engine.routing import unpack
from streamer.formats.encode import prediction_values
from streamer.settings import load_settings
from tests.harness import partition_count, read_json, read_topic, unique_name
from tests.support import streamer


class Difference(AssertionError):
    """Something was lost, doubled or changed."""


def judge(bootstrap, config):
    """Return how many predictions were compared."""
    settings = load_settings(config)
    inputs = read_topic(bootstrap, settings.kafka.input_topic)
    references = read_topic(bootstrap, settings.reference.topic) if settings.reference else []
    readings = [json.loads(message.value()) for message in inputs if _usable(message)]
    if settings.routed:
        log = _by_partition(read_topic(bootstrap, f"{settings.name}.events"))
        values = [json.loads(message.value()) for message in references if _usable(message)]
        _check_routed(log, readings, values, partition_count(bootstrap, f"{settings.name}.events"))
        predictions, records = _replay_log(settings, log)
    else:
        file = config.with_name(unique_name() + ".jsonl")
        file.write_text("".join(json.dumps(reading | {"key": reading["id"]}) + "\n" for reading in readings))
        predictions, records = replay_file(config, file)
    assert len(predictions) == len(readings) > 0
    check_results(bootstrap, settings.name, predictions, records)
    rejects = read_json(bootstrap, f"{settings.name}.rejected")
    _same(
        "rejects",
        Counter((reject["topic"], reject["partition"], reject["offset"]) for reject in rejects),
        Counter((m.topic(), m.partition(), m.offset()) for m in inputs + references if not _usable(m)),
    )
    return len(predictions)


def replay_file(config, file):
    """The predictions and the state of `streamer replay`."""
    database = config.with_name(unique_name() + ".db")
    predictions = streamer("replay", config, file, "--state", database).stdout.encode().splitlines()
    with SqliteStore(database) as store:
        return predictions, [record for records in store.read() for record in records]


def check_results(bootstrap, name, predictions, records):
    committed = read_topic(bootstrap, f"{name}.predictions")
    _same("predictions", _by_key(message.value() for message in committed), _by_key(predictions))
    state = {(m.partition(), m.key()): m.value() for m in read_topic(bootstrap, f"{name}.state")}
    _same("posteriors", _posteriors((key, value) for (_, key), value in state.items()), _posteriors(records))


def _usable(message):
    return b"unusable" not in message.value()


def _by_partition(messages):
    return [[each.value() for each in group] for _, group in groupby(messages, lambda each: each.partition())]


def _check_routed(log, readings, references, partitions):
    """Each reading is in the log once, and each reference once in every partition."""
    routed_readings, routed_references = Counter(), Counter()
    for values in log:
        for columns, arrival_ms in unpack(values):
            time, y = columns.time.tolist(), [None if y != y else y for y in columns.y.tolist()]
            if arrival_ms is None:
                routed_readings.update(zip(columns.keys, time, y, *columns.x.T.tolist(), strict=True))
            else:
                routed_references.update(zip(columns.keys, time, y, strict=True))
    sent = Counter((each["id"], each["time"], each.get("y"), each["x"], each["heat"]) for each in readings)
    _same("routed readings", routed_readings, sent)
    sent = Counter((each["site"], each["time"], each["y"]) for each in references * partitions)
    _same("routed references", routed_references, sent)


def _replay_log(settings, log):
    predictions, records = [], []
    for values in log:
        calibrator = Calibrator(settings)
        for columns, arrival_ms in unpack(values):
            if arrival_ms is None:
                predictions += prediction_values(columns, calibrator.process(columns))
            else:
                calibrator.accept_references(columns, arrival_ms)
        records += calibrator.checkpoint()
    assert any(json.loads(prediction)["n"] for prediction in predictions), "nothing was ever learned"
    return predictions, records


def _by_key(predictions):
    """Numbered within each key, since only a key's own order is promised."""
    counts, numbered = Counter(), {}
    for prediction in predictions:
        key = json.loads(prediction)["key"]
        counts[key] += 1
        numbered[key, counts[key]] = prediction
    return numbered


def _posteriors(records):
    """A list for each key, so that a posterior found in two partitions is a difference."""
    found = defaultdict(list)
    for name, value in records:
        if name.startswith(POSTERIOR) and value is not None:
            found[name].append(value)
    return found


def _same(what, committed, expected):
    if wrong := [key for key in expected | committed if committed.get(key) != expected.get(key)]:
        raise Difference(
            f"{len(wrong)} {what} differ ({len(committed)} committed, {len(expected)} expected), first "
            f"{wrong[0]}:\ncommitted {committed.get(wrong[0])!r:.300}\n"
            f" expected {expected.get(wrong[0])!r:.300}"
        )
