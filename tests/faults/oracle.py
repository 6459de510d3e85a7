"""The one judge of every fault: what was committed equals an undisturbed run, bit for bit.

It reads only topics, as a consumer with `read_committed` would. The undisturbed run is a fresh
`Partition` that is given the same input, with no checkpoint, restore or transaction.
"""

import json
from collections import Counter, defaultdict
from itertools import groupby

from streamer.backends.kafka.progress import ADVANCE, NAMES, Progress
from streamer.backends.kafka.split_keys import NEW_KEYS
from streamer.engine.commands import PoolEstimate, PoolSample, decode_command
from streamer.engine.partition import Partition, References
from streamer.engine.routing import unpack
from streamer.formats.decoding import decoder_for
from streamer.formats.output import calibration_values, encoder_for
from streamer.model.pool.sample import read_rows
from streamer.settings import load_settings
from tests.harness import partition_count, read_json, read_topic


class Difference(AssertionError):
    """Something was lost, doubled or changed."""


def judge(bootstrap, config, *, commanded=False):
    """Return how many predictions were compared. With `commanded`, the state topic must not be compacted."""
    settings = load_settings(config).with_lists({})
    inputs = read_topic(bootstrap, settings.kafka.input_topic)
    references = read_topic(bootstrap, settings.reference.topic) if settings.reference else []
    count = partition_count(bootstrap, f"{settings.name}.state")
    if settings.routed:
        logs = _by_partition(read_topic(bootstrap, f"{settings.name}.events"))
        _check_routed(logs, _records(inputs), _records(references), count)
    else:
        # Without commands, keys are independent, so where they lie does not matter. They may have moved.
        logs = _by_partition(inputs) if commanded else {0: inputs}
    if commanded:
        logs = _with_commands(bootstrap, settings.name, logs)
    partitions = [Partition(settings, number, count, live=True) for number in logs]
    predictions, calibrations = [], []
    for partition in partitions:
        for batch in _batches(settings, logs[partition.number]):
            partition.apply(batch)
        published = published_by(settings, partition.flush("later"))
        predictions += published[0]
        calibrations += published[1]
    assert len(predictions) == sum(map(_usable, inputs)) > 0
    assert any(json.loads(prediction)["n"] for prediction in predictions), "nothing was ever learned"
    check_results(bootstrap, settings, predictions, partitions)
    committed = [each.value() for each in read_topic(bootstrap, f"{settings.name}.calibrations")]
    _same("calibration records", _by_key(committed), _by_key(calibrations))
    if settings.model.pool:
        commands = _by_partition(read_topic(bootstrap, f"{settings.name}.commands")).values()
        check_pool(settings, [[each.value() for each in own if each.key() != NEW_KEYS] for own in commands])
    rejects = read_json(bootstrap, f"{settings.name}.rejected")
    _same(
        "rejects",
        Counter((reject["topic"], reject["partition"], reject["offset"]) for reject in rejects),
        Counter((m.topic(), m.partition(), m.offset()) for m in inputs + references if not _usable(m)),
    )
    return len(predictions)


def published_by(settings, effects):
    """The predictions and the calibration records in these effects, as messages."""
    encoder, predictions, calibrations = encoder_for(settings), [], []
    for readings, targets, _ in effects.predicted:
        answers = {name: (each.rows, each.predictions) for name, each in targets.items()}
        predictions += encoder.messages(readings, answers).values
    for target, keys, terms, records in effects.calibrations:
        calibrations += calibration_values(keys, records, terms, target)
    return predictions, calibrations


def check_results(bootstrap, settings, predictions, partitions):
    """The committed predictions are these, and the committed state restores to that of these partitions."""
    committed = read_topic(bootstrap, f"{settings.name}.predictions")
    _same("predictions", _by_key(message.value() for message in committed), _by_key(predictions))
    stored = _by_partition(read_topic(bootstrap, f"{settings.name}.state")).values()
    restored = [restore(settings, [(each.key(), each.value()) for each in log]) for log in stored]
    _same("posteriors", posteriors(restored), posteriors(partitions))


def restore(settings, records):
    partition = Partition(settings)
    partition.restore(records)
    partition.finish_restore()
    return partition


def posteriors(partitions):
    """A list of rows for each key, so that a posterior found in two partitions is a difference."""
    found = defaultdict(list)
    for partition in partitions:
        for target, calibrator in partition.calibrators.items():
            rows = calibrator.posteriors.dump(calibrator.bank.find(list(calibrator.slots)))
            for key, row in zip(calibrator.slots, rows, strict=True):
                found[target, key].append(row)
    return found


def _usable(message):
    return b"unusable" not in message.value()


def _records(messages):
    return [json.loads(message.value()) for message in messages if _usable(message)]


def _by_partition(messages):
    return {number: list(group) for number, group in groupby(messages, lambda each: each.partition())}


def _with_commands(bootstrap, name, logs):
    """Each partition's input with its commands among it, in the order that its transactions took them.

    The progress records give that order. They are only a hint: a wrong one makes the results differ.
    """
    commands, merged = _by_partition(read_topic(bootstrap, f"{name}.commands")), {}
    for number, state in _by_partition(read_topic(bootstrap, f"{name}.state")).items():
        queues, latest, merged[number] = [commands.get(number, [])[::-1], logs.get(number, [])[::-1]], {}, []
        for record in (each for each in state if each.key() in NAMES):
            latest[record.key()] = record.value()
            if record.key() == ADVANCE:
                reached = Progress.stored(latest).offsets
                for queue in queues:
                    while queue and queue[-1].offset() < reached[queue[-1].topic(), number]:
                        merged[number].append(queue.pop())
    return merged


def _batches(settings, messages):
    decoder = decoder_for(settings)
    for topic, group in groupby(messages, lambda each: each.topic()):
        keys, values = zip(*((each.key(), each.value()) for each in group), strict=True)
        if topic == f"{settings.name}.commands":
            yield from (value for key, value in zip(keys, values, strict=True) if key != NEW_KEYS)
        elif topic == f"{settings.name}.events":
            for readings, arrival_ms in unpack(values):
                yield readings if arrival_ms is None else References(readings, arrival_ms)
        else:
            yield decoder.decode(values, keys, list)


def _check_routed(logs, readings, references, partitions):
    """Each reading is in the log once, and each reference once in every partition."""
    routed_readings, routed_references = Counter(), Counter()
    for log in logs.values():
        for columns, arrival_ms in unpack([message.value() for message in log]):
            time, y = columns.time.tolist(), [None if y != y else y for y in columns.y.tolist()]
            if arrival_ms is None:
                routed_readings.update(zip(columns.keys, time, y, *columns.x.T.tolist(), strict=True))
            else:
                routed_references.update(zip(columns.keys, time, y, strict=True))
    sent = Counter((each["id"], each["time"], each.get("y"), each["x"], each["heat"]) for each in readings)
    _same("routed readings", routed_readings, sent)
    sent = Counter((each["site"], each["time"], each["y"]) for each in references * partitions)
    _same("routed references", routed_references, sent)


def check_pool(settings, commands):
    """Every partition was sent the same estimates, and no reference was sent to the pool twice.

    `commands` has a list for each partition.
    """
    estimates, references = {}, Counter()
    for number, own in enumerate(commands):
        decoded = list(map(decode_command, own))
        estimates[number] = [each for each in decoded if isinstance(each, PoolEstimate)]
        for sample in (each for each in decoded if isinstance(each, PoolSample)):
            references.update(row.tobytes() for row in read_rows(settings.spec, sample.rows))
    assert references and estimates[0], "the pool never came into play"
    _same("estimates", estimates, dict.fromkeys(estimates, estimates[0]))
    _same("references for the pool", references, dict.fromkeys(references, 1))


def _by_key(messages):
    """Numbered within each key, since only a key's own order is promised."""
    counts, numbered = Counter(), {}
    for message in messages:
        key = message.split(b'"', 4)[3]  # The value of the first field, which is "key".
        counts[key] += 1
        numbered[key, counts[key]] = message
    return numbered


def _same(what, committed, expected):
    if wrong := [key for key in expected | committed if committed.get(key) != expected.get(key)]:
        raise Difference(
            f"{len(wrong)} {what} differ ({len(committed)} committed, {len(expected)} expected), first "
            f"{wrong[0]}:\ncommitted {committed.get(wrong[0])!r:.400}\n"
            f" expected {expected.get(wrong[0])!r:.400}"
        )
